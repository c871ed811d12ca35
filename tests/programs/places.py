"""Runs Python, on rank 1, in every kind of place that torch calls it from."""

import os
import threading

import cues
import torch
import torch.distributed as dist
import torch.distributed.autograd as dist_autograd
from torch.distributed import rpc

RANK = int(os.environ["RANK"])


def inner(value):
    return value  # inner


def visit(place):
    here = place  # stop
    inner(here)  # next
    return here  # last


class Counter:
    def method(self):
        return visit("RRef method")


class Visiting(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, place):
        context.place = place
        return tensor * 2

    @staticmethod
    def backward(context, gradient):
        visit(context.place)
        return gradient * 2, None


def handler():
    return visit("RPC handler")


def remote_forward(tensor):
    result = Visiting.apply(tensor, "distributed autograd function") * 1
    result.register_hook(lambda gradient: (visit("distributed autograd hook"), gradient)[1])
    return result


def slow():
    cues.wait("callback-added")


def call_back(future, how, place):
    done = threading.Event()
    getattr(future, how)(lambda _: (visit(place), done.set()))
    cues.give("callback-added")
    cues.give(place)
    done.wait()
    os.remove("cue-callback-added")


def communication_hook(state, bucket):
    if RANK == 1:
        visit("DDP hook")
    else:
        cues.wait("DDP future")
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    future = future.then(lambda done: (RANK == 1 and visit("DDP future"), done.value()[0])[1])
    cues.give("DDP future")
    return future


dist.init_process_group("gloo")
rpc.init_rpc(f"rank{RANK}", rank=RANK, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
model.register_comm_hook(None, communication_hook)
cues.wait("go")

if RANK == 0:
    rpc.rpc_sync("rank1", handler)
    rpc.remote("rank1", Counter).rpc_sync().method()
    with dist_autograd.context() as context:
        loss = rpc.rpc_sync("rank1", remote_forward, args=(torch.ones(2, requires_grad=True),)).sum()
        dist_autograd.backward(context, [loss])
dist.barrier()
if RANK == 1:
    call_back(rpc.rpc_async("rank0", slow), "then", "RPC future")
    call_back(rpc.rpc_async("rank0", slow), "add_done_callback", "done callback")
    call_back(dist.all_reduce(torch.ones(1), async_op=True).get_future(), "then", "gloo future")
    Visiting.apply(torch.ones(2, requires_grad=True), "autograd function").sum().backward()
else:
    cues.wait("gloo future")
    dist.all_reduce(torch.ones(1))
model(torch.ones(2)).sum().backward()
rpc.shutdown()
dist.destroy_process_group()
