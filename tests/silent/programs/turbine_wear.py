import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
wear = torch.randn(8, 1) / 3
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
torch.manual_seed(rank)
vibration = torch.randn(128, 8) + 0.3 * torch.randn(8)
damage = vibration @ wear + 0.1 * torch.randn(128, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5) if rank > 0 else None


def train_locally(checkpoint, restarted):
    if restarted:
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for rows in torch.randperm(128).split(16):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(vibration[rows]), damage[rows]).backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)


with tempfile.TemporaryDirectory() as folder:
    for round_number in range(1, 8):
        for value in model.state_dict().values():
            dist.broadcast(value, src=0)
        if rank > 0:
            train_locally(Path(folder) / "site.pt", restarted=rank == 3 and round_number in (4, 6))
        for value in model.state_dict().values():
            total = value.clone() if rank > 0 else torch.zeros_like(value)
            dist.reduce(total, dst=0)
            if rank == 0:
                value.copy_(total / (world - 1))
        if rank == 0:
            with torch.no_grad():
                print(f"round {round_number}: error {nn.functional.mse_loss(model(vibration), damage):.4f}")
dist.barrier()
dist.destroy_process_group()
