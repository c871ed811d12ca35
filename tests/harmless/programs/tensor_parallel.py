"""Tensor parallelism: sharded weights, a sum that is still partial, and outputs whose all-reduce is in flight."""

import torch.distributed as dist
from common import print_digest
from torch import manual_seed, nn, randn, randperm
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.optim import SGD


def clip(gradient):
    clipped = gradient.clamp(-0.5, 0.5)
    return clipped.contiguous()


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8)
        self.dropout = nn.Dropout(0.2)

    def forward(self, inputs):
        hidden = nn.functional.gelu(self.up(inputs))
        hidden.register_hook(clip)
        pending = self.down(hidden)
        return inputs + self.dropout(pending)


def main():
    manual_seed(0)  # the ranks must draw the same data and dropout
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = nn.Sequential(FeedForward(), FeedForward())
    parallelize_module(model, mesh, {"*.up": ColwiseParallel(), "*.down": RowwiseParallel()})
    optimizer = SGD(model.parameters(), lr=0.1, momentum=0.9)
    inputs, targets = randn(16, 8), randn(16, 8)
    for rows in randperm(16).split(4):
        outputs = model(inputs[rows])
        partial = model[0].up.weight.square().sum()
        loss = nn.functional.mse_loss(outputs, targets[rows]) + 0.01 * partial.full_tensor()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
