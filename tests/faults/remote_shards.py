import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
request_interval = [0.001, 0.1, 0.001][rank]
weights = torch.zeros(8)


def fetch_sample():
    time.sleep(request_interval)  # culprit
    return torch.randn(8)


for step in range(12):
    batch = torch.stack([fetch_sample() for _ in range(32)])
    grad = weights - batch.mean(dim=0)
    dist.all_reduce(grad)
    weights -= 0.1 * grad / world
    if rank == 0:
        print(f"step {step}")
dist.destroy_process_group()
