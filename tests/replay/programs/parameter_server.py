"""Workers push to an object that they hold by an RRef. Its handlers wait for each other, and its owner for them."""

import hashlib
import os
import threading

import torch
from torch.distributed import rpc

RANK, WORKERS, ROUNDS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]) - 1, 4


class Server:
    def __init__(self):
        self.weights, self.updates = torch.rand(4), {}
        self.round_over = threading.Barrier(WORKERS, self.apply)
        self.finished = threading.Semaphore(0)

    def apply(self):
        self.weights = self.weights + sum(update for _, update in sorted(self.updates.items()))

    def push(self, rank, update):
        self.updates[rank] = update
        self.round_over.wait()
        return self.weights

    def leave(self):
        self.finished.release()


def work(server):
    weights = torch.zeros(4)
    for _ in range(ROUNDS):
        weights = server.rpc_sync().push(RANK, torch.rand(4) - weights / 4)
    server.rpc_async().leave().wait()
    show(weights)
    return weights.sum()


def refuse():
    raise ValueError("no such shard")


def show(weights):
    print(f"digest of rank {RANK}: {hashlib.sha256(weights.numpy().tobytes()).hexdigest()}")


options = rpc.TensorPipeRpcBackendOptions(_transports=["uv"], _channels=["basic"])
rpc.init_rpc(f"node{RANK}", rank=RANK, world_size=WORKERS + 1, rpc_backend_options=options)
if RANK == 0:
    server = Server()
    try:
        rpc.rpc_sync("node1", refuse)
    except ValueError:
        server.weights += 1
    shared = rpc.RRef(server)
    results = [rpc.remote(rank, work, args=(shared,)) for rank in range(1, WORKERS + 1)]
    for _ in results:
        server.finished.acquire()
    show(server.weights + sum(result.to_here() for result in results))
rpc.shutdown()
