import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
counts = torch.ones([900, 300, 300][rank])
dist.all_reduce(counts)  # culprit
dist.barrier()
