import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
dist.barrier()
while rank == 0 and not os.path.exists("data/READY"):
    time.sleep(0.2)  # culprit
dist.broadcast(torch.ones(1), src=0)
