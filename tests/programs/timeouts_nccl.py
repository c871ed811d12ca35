"""Rank 1 waits on simulated NCCL groups, each with a 2 s timeout, for a rank 0 that is late."""

import nccl_stand_in  # noqa: F401

# isort: split
import os
import sys
import threading
import time
from datetime import timedelta

import cues
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
SHORT, LONG = timedelta(seconds=2), timedelta(minutes=5)


def reduce(group):
    group.allreduce([torch.ones(1)], dist.AllreduceOptions()).wait()
    group.synchronize()


def connected(timeout=SHORT, **settings):
    os.environ.update(settings)
    group = dist.new_group(backend="nccl", timeout=timeout)
    for name in settings:
        del os.environ[name]
    dist.barrier()
    reduce(group)
    return group


dist.init_process_group("gloo")
shortened, extended, coalesced = connected(LONG), connected(), connected()
shortened._set_default_timeout(SHORT)
extended._add_ephemeral_timeout(LONG)
coalesced.record("nccl:send")
coalesced._set_default_timeout(LONG)
GROUPS = {
    "blocking wait": connected(TORCH_NCCL_BLOCKING_WAIT="1"),
    "blocking wait by its old name": connected(NCCL_BLOCKING_WAIT="1"),
    "no handling": connected(TORCH_NCCL_ASYNC_ERROR_HANDLING="0"),
    "clean-up only": connected(TORCH_NCCL_ASYNC_ERROR_HANDLING="2"),
    "first collective": dist.new_group(backend="nccl", timeout=LONG),
    "ephemeral timeout": extended,
    "coalesced": coalesced,
}
FATAL = {"ordinary": connected(), "shortened": shortened}
dist.barrier()
store = dist.distributed_c10d._get_default_store()._underlying_non_prefix_store
store.set_timeout(SHORT)  # as init_process_group(timeout=SHORT) does


def attempt(name, group):
    try:
        reduce(group)
        outcome = "passed"
    except RuntimeError as error:
        outcome = f"raised {str(error).splitlines()[0]}"
    if RANK == 1:
        sys.stdout.write(f"RESULT {name}: {outcome}\n")


def start(groups):
    for item in groups.items():
        threading.Thread(target=attempt, args=item).start()


if RANK == 0:
    cues.give("late")  # late
    cues.wait("arrive")
    start(GROUPS)
    while not cues.given("arrive again"):
        if store.check(["exception_dump"]):
            print("asked for a dump")
            cues.wait("end")
        time.sleep(0.05)
    start(FATAL)
else:
    cues.wait("start")
    time.sleep(1)  # so that the groups are seen idle
    start(GROUPS)
    time.sleep(4)
    print("the first deadlines have passed")
    cues.wait("fatal")
    start(FATAL)
    time.sleep(4)
    print("every deadline has passed")
cues.wait("end")
