"""FSDP2 over blocks of our own, whose gathered weights are freed after each forward and backward."""

import torch.distributed as dist
from common import print_digest
from torch import manual_seed, nn, randn, randperm
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.optim import AdamW


def clip(gradient):
    limit = 3 * gradient.std()
    return gradient.clamp(-limit, limit)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8)

    def forward(self, inputs):
        weight = self.up.weight
        self.last_weight = weight.detach()  # outlives its storage, as one kept for a histogram would
        hidden = nn.functional.linear(self.norm(inputs), weight, self.up.bias)
        hidden.register_hook(clip)
        hidden = nn.functional.dropout(hidden.relu(), 0.2)
        return inputs + self.down(hidden)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(8, 2)

    def forward(self, hidden):
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden)


def main():
    manual_seed(0)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = Regressor()
    first, second = model.blocks
    fully_shard(first, mesh=mesh)
    fully_shard(second, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = AdamW(model.parameters(), lr=0.01)
    manual_seed(1 + dist.get_rank())
    inputs, targets = randn(16, 8), randn(16, 2)
    for rows in randperm(16).split(4):
        loss = nn.functional.mse_loss(model(inputs[rows]), targets[rows])
        loss.backward()
        norm = nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
        nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, norm)
        optimizer.step()
        optimizer.zero_grad()
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
