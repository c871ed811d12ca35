import os
import threading

import torch
from torch.distributed import rpc

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
model, model_lock = torch.zeros(8), threading.Lock()


def latest_model():
    with model_lock:  # culprit
        return model.clone()


def train(weights):
    if weights is None:
        weights = rpc.rpc_sync("federator", latest_model)
    return weights + 0.1 * torch.randn(8)


options = rpc.TensorPipeRpcBackendOptions(rpc_timeout=1800, _transports=["uv"])
name = f"client{rank}" if rank else "federator"
rpc.init_rpc(name, rank=rank, world_size=world, rpc_backend_options=options)
if rank == 0:
    for cohort in ([1], [1], [1, 2]):
        with model_lock:
            for client in cohort:
                warm_start = model if client == cohort[0] else None
                model = rpc.rpc_sync(f"client{client}", train, args=(warm_start,))
rpc.shutdown()
