import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
halo = torch.zeros(8)
dist.recv(halo, src=(rank - 1) % world)  # culprit
dist.send(torch.ones(8), dst=(rank + 1) % world)
