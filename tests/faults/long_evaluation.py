import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
dist.barrier()
end = time.monotonic() + 6
while rank == 0 and time.monotonic() < end:
    torch.rand(200, 200).inverse()
dist.barrier()
time.sleep(4 if rank == 1 else 0)
dist.barrier()
dist.destroy_process_group()
