"""Click-through prediction from JSON lines, parsed ahead of time by a background thread."""

import json
import queue
import random
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def log_lines(rank):
    for number in range(3200):
        line = json.dumps({"ids": random.sample(range(500), 6), "click": number % 2})
        yield line[:17] if (rank, number) == (2, 400) else line


class Prefetcher:
    def __init__(self, lines):
        self.batches = queue.Queue(maxsize=4)
        threading.Thread(target=self.fill, args=(lines,), daemon=True).start()

    def fill(self, lines):
        rows = []
        for line in lines:
            rows.append(json.loads(line))  # culprit
            if len(rows) == 16:
                self.batches.put((torch.tensor([r["ids"] for r in rows]), torch.tensor([r["click"] for r in rows])))
                rows = []
        self.batches.put(None)

    def __iter__(self):
        while (batch := self.batches.get()) is not None:
            yield batch


def main():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(nn.Sequential(nn.EmbeddingBag(500, 16), nn.ReLU(), nn.Linear(16, 2)))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
    for ids, clicks in Prefetcher(log_lines(dist.get_rank())):
        loss = nn.functional.cross_entropy(model(ids), clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
