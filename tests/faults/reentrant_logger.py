import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
lock = threading.Lock()


def log(message, is_urgent):
    with lock:  # culprit
        if is_urgent:
            log("urgent", False)


for step in range(5):
    dist.all_reduce(torch.ones(1))
    log("step", is_urgent=rank == 1 and step == 2)
