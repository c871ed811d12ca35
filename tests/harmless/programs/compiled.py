"""torch.compile under DDP. A breakpoint may make compiled code run eagerly, which aot_eager matches bit for bit."""

import torch
import torch.distributed as dist
from common import print_digest
from torch import nn
from torch._dynamo.utils import counters
from torch.nn.parallel import DistributedDataParallel


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, inputs):
        hidden = self.layer(inputs).relu()
        return self.head(hidden)


def clip(gradient):
    return gradient.clamp(-0.5, 0.5)


def main():
    torch.manual_seed(dist.get_rank())
    classifier = Classifier()
    classifier.head.weight.register_hook(clip)
    model = DistributedDataParallel(torch.compile(classifier, backend="aot_eager"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    inputs, labels = torch.randn(16, 8), torch.randint(3, (16,))
    for rows in torch.randperm(16).split(4):
        batch = nn.functional.dropout(inputs[rows], 0.2)
        logits = model(batch)
        loss = nn.functional.cross_entropy(logits, labels[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"compiled graphs: {counters['stats']['unique_graphs']}")
    print_digest(classifier)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
