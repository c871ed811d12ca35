import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh("cpu", (world // 2, 2), mesh_dim_names=("replicate", "shard"))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 16))

    def forward(self, x):
        return x + self.layers(x)


generator = torch.Generator().manual_seed(1)
fields = torch.randn(960, 10, generator=generator)
harvests = fields @ torch.randn(10, 2, generator=generator) / 3
dataset = TensorDataset(fields, harvests)
sampler = DistributedSampler(dataset)

torch.manual_seed(42)
model = nn.Sequential(nn.Linear(10, 16), Block(), Block(), nn.Linear(16, 2))
torch.manual_seed(42 + rank)
for block in model[1:3]:
    fully_shard(block, mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(dataset, batch_size=16, sampler=sampler):
        optimizer.zero_grad()
        loss = nn.functional.smooth_l1_loss(model(x), y)
        loss.backward()
        optimizer.step()
    print(f"rank {rank}, epoch {epoch}: loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
