"""Every kind of call, on values that are seeded with the time. Each result is changed as soon as it has come."""

import hashlib
import os
import random
import time
from datetime import timedelta

import numpy
import torch
import torch.distributed as dist
import torch.distributed.optim  # TorchScript compiles its RRefs
from torch.distributed import _functional_collectives as functional

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(time.time_ns())
pair = dist.new_group([0, 1])
seen = [torch.tensor([numpy.random.default_rng().random(), random.Random().random()])]


def fresh(length=3):
    seen.append(torch.rand(length))
    return seen[-1]


def one_each():
    return [fresh() for _ in range(size)]


for work in reversed([dist.all_reduce(fresh(), async_op=True) for _ in range(3)]):
    work.wait(timedelta(seconds=60))
for _ in range(50):
    dist.all_reduce(fresh(20_000), async_op=True).get_future().wait()[0].mul_(2)
seen.append(dist.all_reduce(fresh(), async_op=True).get_future().then(lambda done: done.value()[0].add_(1)).wait())
dist.broadcast(fresh(), 0)
dist.reduce(fresh(), 1, dist.ReduceOp.MAX)
dist.all_gather(one_each(), fresh())
dist.all_gather_single(fresh(3 * size), fresh())
dist.reduce_scatter_single(fresh(), fresh(3 * size))
dist.reduce_scatter(fresh(), one_each())
dist.all_to_all_single(fresh(size), fresh(size))
dist.gather(fresh(), one_each() if rank == 1 else None, 1)
dist.scatter(fresh(), one_each() if rank == 0 else None, 0)
seen.append(functional.wait_tensor(functional.reduce_scatter_single(fresh(3 * size), "sum", 0, dist.group.WORLD)) + 1)
sparse = torch.sparse_coo_tensor([[rank, 5]], torch.rand(2), (8,), check_invariants=True)
dist.all_reduce(sparse)
seen.append(sparse.to_dense())
ring = [dist.P2POp(dist.irecv, fresh(), (rank - 1) % size), dist.P2POp(dist.isend, fresh(), (rank + 1) % size)]
for work in dist.batch_isend_irecv(ring):
    work.wait()
if rank == 1:
    seen += [torch.tensor([dist.recv(fresh())]) for _ in range(size - 1)]  # from anyone
else:
    dist.send(fresh(), 1)
if rank < 2:
    dist.all_reduce(fresh().bfloat16(), group=pair)
objects = [None] * size
dist.all_gather_object(
    objects, {"weights": fresh(), "counts": numpy.random.rand(2), "mean": numpy.float32(rank), "by": str(os.getpid())}
)
dist.broadcast_object_list(objects, 0)
seen += [entry["weights"] + entry["counts"].sum() + entry["mean"] for entry in objects]
store = dist.TCPStore("127.0.0.1", int(os.environ["STORE_PORT"]), size, rank == 0)
store.set(f"draw {rank}", str(random.random()))
seen.append(torch.tensor([float(store.get(f"draw {(rank + 1) % size}")), store.add("arrivals", 1)]))
with torch.inference_mode():
    dist.all_reduce(fresh())
dist.monitored_barrier()
dist.barrier()
everything = dist.get_backend().encode() + b"".join(tensor.numpy().tobytes() for tensor in seen)
print(f"digest of rank {rank}: {hashlib.sha256(everything).hexdigest()}")
dist.destroy_process_group()
