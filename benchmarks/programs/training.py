"""Trains until told to stop, or for a given number of steps, and prints a digest of its weights."""

import gc
import hashlib
import os
import sys

import cues
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
layers = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Dropout(0.1), torch.nn.Linear(64, 4))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.rand(3200, 32) + dist.get_rank(), torch.randint(4, (3200,)))
print("pid", os.getpid())


def train(batch, targets):
    loss = torch.nn.functional.cross_entropy(model(batch), targets)  # forward
    optimizer.zero_grad()
    loss.backward()  # backward
    optimizer.step()


epochs, done = 0, torch.zeros(1)
while not done:
    for batch, targets in torch.utils.data.DataLoader(data, 32, shuffle=True, num_workers=1):
        train(batch, targets)
    epochs += 1
    gc.collect()  # or garbage that Python has not reached yet would look like a leak
    done += epochs == int(sys.argv[1]) or cues.given("end")
    dist.all_reduce(done)
weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
print("epochs", epochs, "weights", hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16])
dist.destroy_process_group()
