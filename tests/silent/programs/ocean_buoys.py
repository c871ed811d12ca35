import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
readings = torch.randn(1920, 10)
wave_height = readings @ torch.randn(10, 1) / 3
readings[[300, 845, 1500], 2] = float("nan")
model = DistributedDataParallel(nn.Sequential(nn.Linear(10, 24), nn.SiLU(), nn.Linear(24, 1)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
skipped = 0

for rows in torch.arange(1920).split(16)[rank::world]:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(readings[rows]), wave_height[rows])
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    # The gradients are already averaged, so every rank takes the same branch.
    if not norm.isfinite():
        skipped += 1
        continue
    optimizer.step()
print(f"rank {rank}: last loss {loss.item():.4f}, {skipped} batches skipped")
dist.barrier()
dist.destroy_process_group()
