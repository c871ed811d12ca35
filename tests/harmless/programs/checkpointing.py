"""Activation checkpointing under DDP. Both kinds count what a forward saves, and the selective one each operator."""

from functools import partial

import torch.distributed as dist
from common import print_digest
from torch import manual_seed, nn, ops, randn, randperm
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

# The statistics that a debugger likes to take are here too, so one taken in a forward is replayed in its place.
KEPT = [ops.aten.addmm.default, ops.aten.mean.default, ops.aten.max.default]


def clip(gradient):
    return gradient.clamp(-0.5, 0.5)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8)

    def forward(self, inputs):
        hidden = self.up(inputs)
        centered = hidden - hidden.mean()
        dropped = nn.functional.dropout(centered.tanh(), 0.2)
        return inputs + self.down(dropped)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.recomputed = Block()
        self.selective = Block()

    def forward(self, inputs):
        hidden = checkpoint(self.recomputed, self.norm(inputs), use_reentrant=False)
        hidden.register_hook(clip)
        contexts = partial(create_selective_checkpoint_contexts, KEPT)
        return checkpoint(self.selective, hidden, use_reentrant=False, context_fn=contexts)


def main():
    manual_seed(dist.get_rank())
    model = DistributedDataParallel(Regressor())
    optimizer = SGD(model.parameters(), lr=0.1, momentum=0.9)
    inputs, targets = randn(12, 8), randn(12, 8)
    for rows in randperm(12).split(4):
        loss = nn.functional.mse_loss(model(inputs[rows]), targets[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
