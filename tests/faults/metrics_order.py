import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
loss, samples = torch.ones(1), [torch.zeros(1) for _ in range(world)]
for step in range(5):
    if rank == 1 and step == 3:
        dist.all_gather(samples, loss)  # culprit
        dist.all_reduce(loss)
    else:
        dist.all_reduce(loss)
        dist.all_gather(samples, loss)
