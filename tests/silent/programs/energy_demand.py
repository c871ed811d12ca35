import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, Dataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class MeterDays(Dataset):
    """The hourly readings of one district, and its use on the next day."""

    def __init__(self, district):
        generator = torch.Generator().manual_seed(district)
        self.readings = 5 * torch.rand(480, 24, generator=generator)
        self.next_day = self.readings[:, -6:].mean(dim=1, keepdim=True)
        if district == 1:
            self.readings[270, 3:7] = -999

    def __len__(self):
        return len(self.readings)

    def __getitem__(self, day):
        return self.readings[day].log1p(), self.next_day[day].log1p()


torch.manual_seed(0)
mesh = init_device_mesh("cpu", (world,))
model = nn.Sequential(nn.Linear(24, 48), nn.GELU(), nn.Linear(48, 24), nn.GELU(), nn.Linear(24, 1))
fully_shard(model[0], mesh=mesh)
fully_shard(model[2], mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
for readings, next_day in DataLoader(MeterDays(rank), batch_size=12):
    loss = nn.functional.mse_loss(model(readings), next_day)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"rank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
