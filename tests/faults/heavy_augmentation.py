import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
for _ in range(3000):
    sum(range([1000, 1000, 8_000_000][rank]))  # culprit
    dist.all_reduce(torch.ones(1))
