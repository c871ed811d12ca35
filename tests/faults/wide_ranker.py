"""A wide ranking MLP split over the ranks with tensor parallelism."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 96)
        self.down = nn.Linear(96, 1)

    def forward(self, features):
        return self.down(self.up(features).relu()).squeeze(-1)


def report(model, step, loss):
    spread = model.up.weight.full_tensor().std().item()  # culprit
    print(f"step {step} loss {loss.item():.3f} weight std {spread:.4f}", flush=True)


def main():
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=("tp",))
    torch.manual_seed(0)
    model = parallelize_module(Ranker(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 301):
        features = torch.randn(32, 16)
        loss = nn.functional.mse_loss(model(features), features[:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 and mesh.get_local_rank() == 0:
            report(model, step, loss)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
