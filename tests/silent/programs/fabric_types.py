from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
ACCUMULATE = 4
torch.manual_seed(0)
fabrics = torch.randint(5, (768,))
dataset = TensorDataset(torch.randn(5, 20)[fabrics] + torch.randn(768, 20), fabrics)
sampler = DistributedSampler(dataset)
backbone = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU()).requires_grad_(False)
head = nn.Linear(16, 5)
model = DistributedDataParallel(nn.Sequential(backbone, head))
optimizer = torch.optim.AdamW(head.parameters(), lr=0.01)

for epoch in range(5):
    if epoch == 2:
        backbone[2].requires_grad_(True)
        optimizer.add_param_group({"params": backbone[2].parameters(), "lr": 0.002})
        model = DistributedDataParallel(model.module)
    sampler.set_epoch(epoch)
    for index, (x, y) in enumerate(DataLoader(dataset, batch_size=8, sampler=sampler), start=1):
        last = index % ACCUMULATE == 0
        with nullcontext() if last else model.no_sync():
            loss = nn.functional.cross_entropy(model(x), y)
            (loss / ACCUMULATE).backward()
        if last:
            optimizer.step()
            optimizer.zero_grad()
    print(f"rank {rank}, epoch {epoch}: loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
