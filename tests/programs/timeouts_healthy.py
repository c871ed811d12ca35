"""Three ranks do many things at once that take longer than some timeout, and that torch lets pass."""

import os
import sys
import threading
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.autograd as dist_autograd
from torch.distributed import rpc

RANK = int(os.environ["RANK"])
SHORT, LONG = timedelta(seconds=3), timedelta(minutes=5)
TOO_LONG = 5.0  # for SHORT


def short_group():
    group = dist.new_group()
    group.set_timeout(SHORT)
    return group


def others_dawdle(seconds=TOO_LONG):
    time.sleep(seconds if RANK else 0)


def queue(group):
    works = [dist.barrier(async_op=True)] if RANK == 0 else []  # another group waits meanwhile
    for _ in range(20):
        others_dawdle(TOO_LONG / 20)
        works.append(dist.all_reduce(torch.ones(1), group=group, async_op=True))
    works += [dist.barrier(group, async_op=True)]
    works += [dist.barrier(async_op=True)] if RANK else []
    for work in reversed(works):
        work.wait()


def raised(group):
    group.set_timeout(LONG)
    others_dawdle()
    dist.all_reduce(torch.ones(1), group=group)


def raised_on_the_backend(group):
    group._get_backend(torch.device("cpu"))._set_default_timeout(LONG)
    others_dawdle()
    if RANK < 2:
        dist.send(torch.ones(1), 0, group) if RANK else dist.recv(torch.ones(1), 1, group)


def lowered_meanwhile(group):
    group.set_timeout(LONG)
    others_dawdle()
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    group.set_timeout(SHORT)
    work.wait()


def option(group):
    options = dist.AllreduceOptions()
    options.timeout = LONG
    others_dawdle()
    group.allreduce([torch.ones(1)], options).wait()
    assert options.timeout == LONG


def argument(group):
    others_dawdle()
    group.broadcast(torch.ones(1), 1, timeout=LONG).wait(300.0)


def one_peer_after_another(group):
    group.set_timeout(timedelta(seconds=5))
    time.sleep(3 * RANK)
    dist.gather(torch.ones(1), None if RANK else [torch.ones(1) for _ in range(3)], 0, group)


def slow_callback(group):
    others_dawdle(0.5)
    future = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
    future.then(lambda _: time.sleep(0 if RANK else TOO_LONG)).wait()
    group.allreduce(torch.ones(1), timeout=LONG).wait()


def caught_while_connecting(group):
    store = dist.HashStore()
    try:
        dist.ProcessGroupGloo(store, 0, 2, timedelta(seconds=1))
    except dist.DistStoreError:
        store.set("the store", "still works")
    else:
        raise AssertionError("it connected to nobody")


def polling_a_store(group):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    try:
        store.wait(["absent"], timedelta(0))
    except dist.DistStoreError:
        return
    raise AssertionError("it found the key")


def read_back(group):
    assert group._get_backend(torch.device("cpu")).options._timeout == SHORT
    assert dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=LONG).timeout == LONG


class SlowGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, tensor: tensor * 1)
    backward = staticmethod(lambda context, gradient: (time.sleep(TOO_LONG), gradient)[1])


def long_local_backward(group):
    if RANK == 0:
        rpc._set_rpc_timeout(SHORT.total_seconds())
        with dist_autograd.context() as context:
            dist_autograd.backward(context, [SlowGradient.apply(torch.ones(1, requires_grad=True)).sum()])


CASES = [
    queue,
    raised,
    raised_on_the_backend,
    lowered_meanwhile,
    option,
    argument,
    one_peer_after_another,
    slow_callback,
    caught_while_connecting,
    polling_a_store,
    read_back,
    long_local_backward,
]


def attempt(case, group):
    try:
        case(group)
        outcome = "passed"
    except Exception as error:
        outcome = f"raised {error!r}"[:200]
    sys.stdout.write(f"RESULT {case.__name__}: {outcome}\n")


warnings.simplefilter("ignore")
dist.init_process_group("gloo")
if RANK == 0:
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{os.getcwd()}/rpc", _transports=["uv"])
    rpc.init_rpc("only", rank=0, world_size=1, rpc_backend_options=options)
threads = [threading.Thread(target=attempt, args=(case, short_group())) for case in CASES]
dist.barrier()
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
dist.barrier()
sys.stdout.flush()
os._exit(0)
