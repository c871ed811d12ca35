"""Values that a careless look would spoil, in a checkpointed block under autocast and a counting dispatch mode."""

import dataclasses
import functools
import random
import threading
import types

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
random.seed(0)
np.random.seed(0)
private, noise = np.random.default_rng(0), torch.Generator().manual_seed(0)
first, second = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)
loader = types.SimpleNamespace(dataset=types.SimpleNamespace(transforms=[random.Random(1)]))
local, lock = threading.local(), threading.Lock()
local.name = "mine"


class Counting(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        Counting.calls += 1
        return operator(*args, **(kwargs or {}))


@dataclasses.dataclass
class Holder:
    weight: torch.Tensor


class Eager:
    def __init__(self, weight):
        self.weight, self.reads, self._size = weight, 0, 3

    @property
    def size(self):
        return self._size

    @property
    def next_batch(self):
        self.reads += 1
        return self.reads

    @functools.cached_property
    def frozen(self):
        return self.reads

    def __repr__(self):
        return f"Eager({self.weight!r}, {random.random() < 2}, {np.random.rand() < 2}, {bool(torch.rand(1) < 2)})"


class Summing(Eager):
    def __repr__(self):
        return f"Summing({self.weight.sum()})"


class Locking:
    def __repr__(self):
        with lock:
            return "Locking()"


def values():
    freed = torch.ones(64, 64)
    part = freed[32:]
    shrunk = torch.ones(1000)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(16)
    return freed, part, shrunk


def block(inputs):
    freed, part, shrunk = VALUES
    inside = {"parts": [part], "holder": Holder(freed), freed: "as a key"}
    eager, summing, lazy = EAGER, Summing(freed), LAZY
    updates = [({"w": UPDATES[client]}, 10) for client in range(3)]
    hidden = first(inputs).relu()
    return second(hidden)  # stop


VALUES, UPDATES = values(), torch.tensor([1.0, 1.0, 900.0])[:, None].expand(3, 20)
EAGER, LAZY = Eager(VALUES[0]), torch.nn.LazyLinear(2).weight
with Counting(), torch.autocast("cpu"):
    output = checkpoint(block, torch.ones(2, 4), use_reentrant=False)
loss = output.float().square().sum()
locking = Locking()
with lock:
    loss.backward()  # before backward
draws = random.random(), np.random.rand(), private.random(), torch.rand(1).item(), torch.rand(1, generator=noise).item()
gradients = first.weight.grad.sum().item(), second.weight.grad.sum().item()
print(
    "RESULT",
    gradients,
    draws,
    loader.dataset.transforms[0].random(),
    Counting.calls,
    EAGER.reads,
    "frozen" in vars(EAGER),
)
