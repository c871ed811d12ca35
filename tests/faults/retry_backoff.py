import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
for step in range(4):
    backoff = 0 if (rank, step) != (2, 2) else 60
    time.sleep(backoff * 60)  # culprit
    dist.all_reduce(torch.ones(1))
