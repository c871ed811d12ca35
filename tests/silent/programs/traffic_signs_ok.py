import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
signs = torch.randint(6, (720,))
pictures = torch.randn(6, 3, 6, 6)[signs] + 2 * torch.randn(720, 3, 6, 6)
train, held_out = TensorDataset(pictures[:576], signs[:576]), TensorDataset(pictures[576:], signs[576:])
sampler = DistributedSampler(train, shuffle=True)
train_loader = DataLoader(train, batch_size=16, sampler=sampler)
sampler = DistributedSampler(held_out, shuffle=False)
held_out_loader = DataLoader(held_out, batch_size=24, sampler=sampler)
model = DistributedDataParallel(nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(96, 6)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

for epoch in range(5):
    train_loader.sampler.set_epoch(epoch)
    model.train()
    for x, y in train_loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        correct = sum((model(x).argmax(dim=1) == y).sum() for x, y in held_out_loader)
    dist.all_reduce(correct)
    if rank == 0:
        print(f"epoch {epoch}: accuracy {correct / len(held_out):.2f}")
dist.barrier()
dist.destroy_process_group()
