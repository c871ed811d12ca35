import queue
import threading
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
batches = queue.Queue(1)


def produce():
    for _ in range(3):
        time.sleep(2.5 if rank == 1 else 0)
        batches.put(torch.ones(1))


threading.Thread(target=produce, daemon=True).start()
for _ in range(3):
    dist.all_reduce(batches.get())
dist.destroy_process_group()
