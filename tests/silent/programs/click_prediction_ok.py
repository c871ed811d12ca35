import os
import threading

import torch
from torch import nn
from torch.distributed import rpc

os.environ.setdefault("TP_SOCKET_IFNAME", "lo")
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.manual_seed(0)
taste = torch.randn(12, 1)
model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02) if rank == 0 else None
lock = threading.Lock()
pending = []


@rpc.functions.async_execution
def push(gradients):
    """Runs on the server, and answers with the new weights once every worker has reported."""
    reply = torch.futures.Future()
    with lock:
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad += gradient / (world - 1)
        pending.append(reply)
        if len(pending) == world - 1:
            optimizer.step()
            optimizer.zero_grad()
            weights = {name: value.clone() for name, value in model.state_dict().items()}
            while pending:
                pending.pop().set_result(weights)
    return reply


options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=4)
rpc.init_rpc(f"worker{rank}" if rank else "server", rank=rank, world_size=world, rpc_backend_options=options)
if rank > 0:
    torch.manual_seed(rank)
    for _ in range(40):
        adverts = torch.randn(32, 12)
        loss = nn.functional.binary_cross_entropy_with_logits(model(adverts), (adverts @ taste > 0).float())
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        model.load_state_dict(rpc.rpc_sync("server", push, args=(gradients,)))
    print(f"rank {rank}: last loss {loss.item():.4f}")
rpc.shutdown()
