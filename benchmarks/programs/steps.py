"""One model, which takes a few steps on request and answers with the CPU time of each."""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

name, variant, driver_path, store = sys.argv[1:5]
dist.init_process_group("gloo", init_method=f"file://{store}", rank=0, world_size=1)
torch.manual_seed(0)
if name == "transformer":
    layer = nn.TransformerEncoderLayer(128, nhead=4, dim_feedforward=512, batch_first=True)
    model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 256))
    inputs, targets, steps = torch.randint(256, (64, 8, 32)), torch.randint(256, (64, 256)), 2
else:
    model = nn.Sequential(nn.Linear(256, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
    inputs, targets, steps = torch.randn(64, 128, 256), torch.randint(10, (64, 128)), 16
if name == "client":  # which has peers and trains by itself, as a federated one does
    dist.destroy_process_group()
    os.environ["WORLD_SIZE"] = "2"
else:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
torch.autograd.set_detect_anomaly(variant == "detect_anomaly")


def batches():
    while True:
        yield from torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets), batch_size=None)


def train(count, source=batches()):  # noqa: B008
    for _ in range(count):
        batch, wanted = next(source)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch).flatten(0, -2), wanted).backward()
        optimizer.step()


train(4 if variant in ("detect_anomaly", "TrainCheck") else 32 * steps)
for thread in os.listdir("/proc/self/task"):  # wake-ups across cores are the largest noise
    os.sched_setaffinity(int(thread), {os.cpu_count() - 1})
with socket.socket(socket.AF_UNIX) as driver:
    driver.connect(driver_path)
    while driver.recv(100):
        began = time.process_time()
        train(steps)
        driver.sendall(str((time.process_time() - began) / steps).encode())
