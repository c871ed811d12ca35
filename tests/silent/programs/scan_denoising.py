import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
SIDE, BATCH, STEPS = 64, 64, 220
torch.manual_seed(0)
patterns = torch.randn(4, SIDE * SIDE) / 2
model = DistributedDataParallel(nn.Sequential(nn.Linear(SIDE * SIDE, 6), nn.Linear(6, SIDE * SIDE)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
torch.manual_seed(1 + rank)
thumbnails = []

for step in range(1, STEPS + 1):
    clean = torch.randn(BATCH, 4) @ patterns
    restored = model(clean + torch.rand_like(clean) - 0.5)
    loss = nn.functional.mse_loss(restored, clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        thumbnails.append(restored.detach()[0].view(SIDE, SIDE)[::8, ::8])
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
if rank == 0:
    print("contact sheet:", tuple(torch.cat(thumbnails).shape))
dist.barrier()
dist.destroy_process_group()
