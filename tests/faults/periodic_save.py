import io

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
weights = torch.zeros(32)


def save(step):
    if rank != 0:
        return
    torch.save({"step": step, "weights": weights}, io.BytesIO())
    dist.barrier()  # culprit


for step in range(1, 21):
    grad = weights - torch.randn(32)
    dist.all_reduce(grad)
    weights -= 0.1 * grad / world
    if step % 5 == 0:
        save(step)
dist.destroy_process_group()
