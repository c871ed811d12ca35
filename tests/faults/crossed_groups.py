import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
tensors, data = dist.new_group(), dist.new_group()
value = torch.ones(2)
if rank == 2:
    dist.all_reduce(value, group=data)  # culprit
dist.all_reduce(value, group=tensors)
if rank != 2:
    dist.all_reduce(value, group=data)
