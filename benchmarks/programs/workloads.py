"""Runs short bursts of work on request, and answers with the CPU time that each took."""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import rpc

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # wake-ups across cores are the largest noise
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}-group", rank=0, world_size=1)
# The default shared-memory transport polls without rest, which would count as the workload's CPU time.
options = rpc.TensorPipeRpcBackendOptions(
    init_method=f"file://{sys.argv[2]}-rpc", num_worker_threads=2, _transports=["uv"], _channels=["basic"]
)
rpc.init_rpc("only", rank=0, world_size=1, rpc_backend_options=options)
layers = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
data = torch.utils.data.TensorDataset(torch.rand(320, 64), torch.randint(10, (320,)))
layer = torch.nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=256, batch_first=True)
language_model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Embedding(256, 64), torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 256))
)
adam, tokens = torch.optim.AdamW(language_model.parameters(), lr=0.0), torch.randint(256, (8, 32))


def add(first, second):
    return first + second


def calls():
    for number in range(50_000):
        add(number, 1)


def training():
    for batch, targets in torch.utils.data.DataLoader(data, batch_size=32):
        loss = torch.nn.functional.cross_entropy(model(batch), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())


def transformer():
    loss = torch.nn.functional.cross_entropy(language_model(tokens).flatten(0, 1), tokens.flatten())
    adam.zero_grad()
    loss.backward()
    adam.step()


def async_rpcs():
    for _ in range(50):
        rpc.rpc_async("only", add, args=(1, 2)).wait()


def empty_rpcs():
    for _ in range(50):
        rpc.rpc_sync("only", add, args=(1, 2))


def never():
    pass  # never


with socket.socket(socket.AF_UNIX) as driver:
    driver.connect(sys.argv[1])
    while name := driver.recv(100).decode():
        began = time.process_time()
        globals()[name]()
        driver.sendall(str(time.process_time() - began).encode())
