import os

import torch
import torch.distributed as dist

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def server(num_clients):
    dist.init_process_group("gloo", rank=0, world_size=num_clients + 1)  # culprit
    for _ in range(3):
        dist.reduce(torch.zeros(8), dst=0)


def client(world_size):
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    for _ in range(3):
        dist.reduce(torch.randn(8), dst=0)


if rank == 0:
    server(size)
else:
    client(size)
dist.destroy_process_group()
