import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
for epoch in range(6):
    loss = torch.tensor([1.0 / (epoch + 1)])
    if rank == 1 and epoch == 3:
        dist.barrier()  # culprit
    dist.all_reduce(loss)
