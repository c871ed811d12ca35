import os
import signal

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
for step in range(9):
    dist.all_reduce(torch.ones(1))
    if rank == 1 and step == 4:
        os.kill(os.getpid(), signal.SIGKILL)
