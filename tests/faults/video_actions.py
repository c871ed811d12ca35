"""Action recognition on short clips read from network storage, with DDP."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Clips(Dataset):
    def __init__(self, latency):
        self.latency = latency

    def __len__(self):
        return 4800

    def __getitem__(self, index):
        time.sleep(self.latency)  # culprit
        return torch.randn(3, 4, 8, 8), index % 10


def main():
    dist.init_process_group("gloo")
    clips = Clips(latency=0.2 if dist.get_rank() == 1 else 0.002)  # one node mounts the store across zones
    loader = DataLoader(clips, batch_size=4, sampler=DistributedSampler(clips))
    model = DistributedDataParallel(nn.Sequential(nn.Conv3d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, (frames, actions) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(frames), actions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 5 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
