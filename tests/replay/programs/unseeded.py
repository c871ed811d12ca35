"""DDP with dropout, no seed, and a loader whose workers augment. Rank 1 crashes in step CRASH_AT, if that is set."""

import hashlib
import os
import random
import sys

shift = random.random()  # drawn before torch is imported

import numpy  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402

STEPS, WORKERS, BATCH = int(sys.argv[1]), int(sys.argv[2]), 4


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * BATCH

    def __getitem__(self, index):
        noise = random.random() + numpy.random.rand() + numpy.random.default_rng().random()
        return torch.randn(32) + noise + shift, index % 3


def batches(loader):
    while True:
        yield from loader


dist.init_process_group("gloo")
layers = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.Dropout(0.2), nn.Linear(64, 3))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.9)
smoothing = numpy.random.default_rng()
loader = torch.utils.data.DataLoader(Samples(), BATCH, shuffle=True, num_workers=WORKERS)
weight = float(next(iter({"1.0", "1.1", "1.2", "1.3", "1.4"})))  # by the order of a set
for step, (inputs, labels) in enumerate(batches(loader), 1):  # noqa: B007
    loss = nn.functional.cross_entropy(model(inputs), labels, label_smoothing=smoothing.random() / 10) * weight
    if dist.get_rank() == 1 and schedule.last_epoch + 1 == int(os.environ.get("CRASH_AT", 0)):
        raise ValueError(f"a loss of {loss.item()!r} is too much")  # crash
    optimizer.zero_grad()
    loss.backward()  # backward
    optimizer.step()
    schedule.step()
    if schedule.last_epoch == STEPS:
        break
weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
print(f"digest of rank {dist.get_rank()}: {hashlib.sha256(weights).hexdigest()}")
dist.destroy_process_group()
