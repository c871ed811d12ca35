import queue
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
batches = queue.Queue(2)


def prefetch():
    for index in range(6):
        batches.put(torch.ones(2) * (1 // (index != 3 or rank != 2)))  # culprit


threading.Thread(target=prefetch, daemon=True).start()
for _ in range(6):
    batch = batches.get()
    dist.all_reduce(batch)
