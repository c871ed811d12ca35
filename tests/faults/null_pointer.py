import ctypes

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
for step in range(9):
    dist.all_reduce(torch.ones(1))
    if rank == 2 and step == 4:
        ctypes.string_at(0)  # culprit
