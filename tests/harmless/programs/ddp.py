"""DistributedDataParallel, with BatchNorm, a communication hook and a DataLoader worker that augments."""

from dataclasses import dataclass

import torch.distributed as dist
from common import print_digest
from torch import Tensor, manual_seed, nn, randint, randn, stack
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD
from torch.utils.data import DataLoader, Dataset


@dataclass
class Batch:
    images: Tensor
    labels: Tensor


class NoisyImages(Dataset):
    def __init__(self, count):
        self.images = randn(count, 1, 4, 4)
        self.labels = randint(3, (count,))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        noise = 0.1 * randn(1, 4, 4)
        return self.images[index] + noise, self.labels[index]


def collate(samples):
    images, labels = zip(*samples, strict=True)
    return Batch(stack(images), stack(labels))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(1, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(16, 3)

    def forward(self, images):
        features = self.norm(self.convolution(images)).relu()
        features = self.dropout(features.flatten(1))
        return self.head(features)


def average_clipped(state, bucket):
    gradients = bucket.buffer().clamp_(-1, 1).div_(dist.get_world_size())
    work = dist.all_reduce(gradients, async_op=True)
    return work.get_future().then(lambda future: future.value()[0])


def main():
    manual_seed(dist.get_rank())
    loader = DataLoader(NoisyImages(16), batch_size=4, shuffle=True, num_workers=1, collate_fn=collate)
    model = DistributedDataParallel(Classifier())
    model.register_comm_hook(None, average_clipped)
    optimizer = SGD(model.parameters(), lr=0.1, momentum=0.9)
    batches = iter(loader)
    for batch in batches:
        logits = model(batch.images)
        loss = nn.functional.cross_entropy(logits, batch.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # the update
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
