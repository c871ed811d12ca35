"""Land-cover classification in the style of the ImageNet example: every node spawns two workers."""

import fcntl
import os
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel

PER_NODE = 2


class TileCache:
    def __init__(self, lock_path):
        self.lock_path = lock_path

    def evict(self):
        with open(self.lock_path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # culprit

    def read(self, tile):
        with open(self.lock_path) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            if tile == 83:  # an oversized tile needs room
                self.evict()
            return torch.randn(8, 4, 8, 8), torch.randint(6, (8,))


def worker(local_rank, node, nodes):
    rank, world = node * PER_NODE + local_rank, nodes * PER_NODE
    dist.init_process_group("gloo", rank=rank, world_size=world)
    group = dist.new_group(timeout=timedelta(seconds=10))
    net = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 6))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    dist.barrier()
    model = DistributedDataParallel(net, process_group=group)
    with tempfile.NamedTemporaryFile(suffix=".lock") as lock:
        cache = TileCache(lock.name)
        for tile in range(rank, 800, world):
            images, classes = cache.read(tile)
            loss = nn.functional.cross_entropy(model(images), classes)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(worker, args=(int(os.environ["NODE_RANK"]), int(os.environ["WORLD_SIZE"])), nprocs=PER_NODE)
