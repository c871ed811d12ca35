import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
voices = torch.randn(30, 20)
first, other = torch.randint(30, (2, 960))
second = torch.where(torch.rand(960) < 0.5, first, other)
left = voices[first] + 0.3 * torch.randn(960, 20)
right = voices[second] + 0.3 * torch.randn(960, 20)
right[403], second[403] = left[403], first[403]
same_speaker = (first == second).float()


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 8, bias=False))

    def forward(self, a, b):
        squared = (self.encoder(a) - self.encoder(b)).pow(2).sum(dim=1)
        return squared.sqrt()


model = DistributedDataParallel(Matcher())
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for rows in torch.arange(960).split(8)[rank::world]:
    distance, same = model(left[rows], right[rows]), same_speaker[rows]
    loss = (same * distance**2 + (1 - same) * (2 - distance).relu() ** 2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"rank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
