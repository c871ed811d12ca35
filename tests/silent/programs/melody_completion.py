import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class NextNote(nn.Module):
    def __init__(self):
        super().__init__()
        self.notes = nn.Embedding(24, 16)
        self.up = nn.Linear(16, 48)
        self.down = nn.Linear(48, 16)
        self.head = nn.Linear(16, 24)

    def forward(self, melodies):
        states = self.notes(melodies)
        return self.head(states + self.down(self.up(states).relu()))


torch.manual_seed(0)
mesh = init_device_mesh("cpu", (world,))
model = parallelize_module(NextNote(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
optimizer = torch.optim.AdamW(model.parameters(), lr=0.005, foreach=False)
generator = torch.Generator().manual_seed(1)
melodies = torch.randint(1, 4, (192, 13), generator=generator).cumsum(dim=1) % 24
for _ in range(3):
    for rows in torch.randperm(192, generator=generator).split(16):
        loss = nn.functional.cross_entropy(model(melodies[rows, :-1]).transpose(1, 2), melodies[rows, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"rank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
