import os
import time

from torch.distributed import rpc

rank = int(os.environ["RANK"])


def train():
    for _ in range(30):
        time.sleep(0.1)


rpc.init_rpc(f"node{rank}", rank=rank, world_size=3)
for client in (1, 2) if rank == 0 else ():
    rpc.rpc_sync(f"node{client}", train)
rpc.shutdown()
