"""Keyword spotting on log-mel frames: DDP, one pod of several workers under torchrun."""

import os
import signal
import threading
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    net = nn.Sequential(nn.Conv1d(40, 32, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 12))
    model = DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    if rank == 1:  # stands in for somebody's `kill -9`
        threading.Timer(2.0, os.kill, (os.getpid(), signal.SIGKILL)).start()
    for step in range(2000):
        frames, words = torch.randn(16, 40, 100), torch.randint(12, (16,))
        loss = nn.functional.cross_entropy(model(frames), words)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.02)
        if rank == 0 and step % 20 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
