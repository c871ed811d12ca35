import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for batch in torch.randn([5, 4, 5][rank], 2, 4):
    model(batch).sum().backward()
dist.barrier()  # culprit
