import os
import threading

import torch
from torch.distributed import rpc

rank = int(os.environ["RANK"])
data_ready = threading.Event()


def train():
    data_ready.wait()  # culprit
    return 1


if rank != 2:
    data_ready.set()
rpc.init_rpc(f"node{rank}", rank=rank, world_size=3)
if rank == 0:
    torch.futures.wait_all([rpc.rpc_async(f"node{client}", train) for client in (1, 2)])
rpc.shutdown()
