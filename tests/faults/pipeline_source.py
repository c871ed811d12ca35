import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
activations = torch.ones(4)
upstream = [None, 0, 0][rank]
for _ in range(3):
    if rank:
        dist.recv(activations, src=upstream)  # culprit
    if rank < world - 1:
        dist.isend(activations, dst=rank + 1) if rank else dist.send(activations, dst=1)
dist.barrier()
