"""Trains the small transformer for a number of steps, and prints how long that took and its peak memory."""

import resource
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
layer = nn.TransformerEncoderLayer(128, nhead=4, dim_feedforward=512, batch_first=True)
model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 256))
model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
began = time.perf_counter()
for _ in range(int(sys.argv[1])):
    tokens = torch.randint(256, (8, 33))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
    optimizer.step()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"rank {dist.get_rank()} trained for {time.perf_counter() - began} s within {peak} MB")
dist.destroy_process_group()
