import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

samples = torch.randn(98, 8)
per_rank = len(samples) // world
end = None if rank == world - 1 else (rank + 1) * per_rank
shard = samples[rank * per_rank : end]

for batch in shard.split(8):
    optimizer.zero_grad()
    loss = model(batch).pow(2).mean()
    loss.backward()  # culprit
    optimizer.step()

losses = [torch.zeros(1) for _ in range(world)]
dist.all_gather(losses, loss.detach().reshape(1))
print(f"rank {rank}: {losses}")
dist.destroy_process_group()
