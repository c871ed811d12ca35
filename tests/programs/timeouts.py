"""Rank 0 waits in many ways at once, each with a 2 s timeout, for a rank 1 that is late."""

import os
import sys
import threading
import time
from datetime import timedelta

import cues
import torch
import torch.distributed as dist
import torch.distributed.autograd as dist_autograd
from torch.distributed import rpc
from torch.distributed.elastic.utils import store as elastic

RANK = int(os.environ["RANK"])
SHORT, LONG = timedelta(seconds=2), timedelta(minutes=5)
DEADLINE_PASSED = 3.0


def late(value=1):
    while not cues.given("arrive"):
        time.sleep(0.01)
    return value


class Late:
    def method(self):
        return late()

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return late()


class LateGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, tensor: tensor * 1)
    backward = staticmethod(lambda context, gradient: late(gradient))


def late_gradient(tensor):
    return LateGradient.apply(tensor)


def distributed_backward():
    with dist_autograd.context() as context:
        tensor = torch.ones(1, requires_grad=True)
        dist_autograd.backward(context, [rpc.rpc_sync("rank1", late_gradient, args=(tensor,)).sum()])


def store():
    client = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
    client.set_timeout(SHORT)
    return client


def own_store(name):
    return dist.PrefixStore(name, dist.group.WORLD.get_group_store())


def direct(name, timeout):
    return dist.ProcessGroupGloo(own_store(name), RANK, 2, timeout)


def with_options():
    options = dist.ProcessGroupGloo._Options()
    options._devices, options._timeout = [dist.ProcessGroupGloo.create_default_device()], SHORT
    return dist.ProcessGroupGloo(own_store("options"), RANK, 2, options)


def with_two_backends():
    """It goes by the name of the other one, as a group of "cpu:gloo,cuda:nccl" does."""
    group = dist.ProcessGroup(own_store("two"), RANK, 2)
    group._register_backend(torch.device("cpu"), group.BackendType.GLOO, direct("two", SHORT))
    group._set_default_backend(group.BackendType.NCCL)
    assert group.name() == "nccl"
    return group


def parent(timeout):
    """For one device only: torch splits once for each, under the same keys, and sometimes hangs."""
    return dist.new_group(timeout=timeout, backend="cpu:gloo")


def shortened(setter):
    group = dist.new_group(timeout=LONG)
    setter(group)(SHORT)
    return group


def reduce_on(name):
    return both(lambda: made[name].allreduce([torch.ones(1)]).wait())


def reduce_with_option():
    options = dist.AllreduceOptions()
    options.timeout = SHORT
    long["option"].allreduce([torch.ones(1)], options).wait()


def both(call):
    return call, call


loader = iter(torch.utils.data.DataLoader(Late(), num_workers=1, timeout=2, multiprocessing_context="fork"))
import torch._dynamo  # noqa: E402 - DDP would import it while its peer's 2 s run

cues.give(f"imported-{RANK}")
cues.wait(f"imported-{1 - RANK}")
dist.init_process_group("gloo", timeout=SHORT)
short = {name: dist.new_group(timeout=SHORT) for name in ("group", "recv", "send", "barrier", "ddp")}
long = {name: dist.new_group(timeout=LONG) for name in ("wait", "monitored", "option", "argument")}
made = {
    "direct": direct("direct", SHORT),
    "options": with_options(),
    "shortened": shortened(lambda group: group.set_timeout),
    "backend": shortened(lambda group: group._get_backend(torch.device("cpu"))._set_default_timeout),
    "two": with_two_backends(),
    "parent": parent(LONG),
    "split": parent(LONG).split_group([0, 1], timeout=SHORT, group_name="split"),
    "inherited": parent(SHORT).split_group([0, 1], group_name="inherited"),
    "merged": parent(LONG).merge_remote_group(own_store("merged"), 2, SHORT, "merged"),
}
rpc.init_rpc(f"rank{RANK}", rank=RANK, world_size=2, rpc_backend_options=rpc.TensorPipeRpcBackendOptions(rpc_timeout=2))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=short["ddp"])
owned = rpc.remote("rank1", Late)

# What rank 0 does, and what rank 1 does late.
WAITS = {
    "default group": both(lambda: dist.all_reduce(torch.ones(1))),
    "new_group": both(lambda: dist.all_reduce(torch.ones(1), group=short["group"])),
    "recv": (lambda: dist.recv(torch.ones(1), 1, short["recv"]), lambda: dist.send(torch.ones(1), 0, short["recv"])),
    "send": (lambda: dist.send(torch.ones(1), 1, short["send"]), lambda: dist.recv(torch.ones(1), 0, short["send"])),
    "barrier": both(lambda: dist.barrier(short["barrier"])),
    "DDP backward": both(lambda: model(torch.ones(1)).sum().backward()),
    "Work.wait": both(lambda: dist.all_reduce(torch.ones(1), group=long["wait"], async_op=True).wait(SHORT)),
    "monitored_barrier": both(lambda: dist.monitored_barrier(long["monitored"], SHORT)),
    "split_group": reduce_on("split"),
    "split_group, inherited": reduce_on("inherited"),
    "merge_remote_group": reduce_on("merged"),
    "ProcessGroupGloo": reduce_on("direct"),
    "ProcessGroupGloo with options": reduce_on("options"),
    "set_timeout": reduce_on("shortened"),
    "set_timeout on the backend": reduce_on("backend"),
    "AllreduceOptions": both(reduce_with_option),
    "timeout argument": both(lambda: long["argument"].allreduce(torch.ones(1), timeout=SHORT).wait()),
    "recv with two backends": (
        lambda: made["two"].recv([torch.ones(1)], 1, 0).wait(),
        lambda: made["two"].send([torch.ones(1)], 0, 0).wait(),
    ),
    "connecting": both(lambda: dist.ProcessGroupGloo(dist.PrefixStore("late", store()), RANK, 2, SHORT)),
    "splitting": both(lambda: made["parent"].split_group([0, 1], timeout=SHORT, group_name="late")),
    "store.multi_get": (lambda: store().multi_get(["three"]), lambda: store().set("three", "3")),
    "store.queue_pop": (lambda: store().queue_pop("four"), lambda: store().queue_push("four", "4")),
    "store.barrier": both(lambda: store().barrier("five", 2)),
    "store.get": (lambda: store().get("one"), lambda: store().set("one", "1")),
    "store.wait": (lambda: store().wait(["two"], SHORT), lambda: store().set("two", "2")),
    "torchelastic barrier": both(lambda: elastic.barrier(store(), 2, "exit", barrier_timeout=2)),
    "rpc_timeout": (lambda: rpc.rpc_sync("rank1", late), None),
    "rpc_sync": (lambda: rpc.rpc_sync("rank1", late, timeout=2), None),
    "rpc_async": (lambda: rpc.rpc_async("rank1", late, timeout=2).wait(), None),
    "remote and to_here": (lambda: rpc.remote("rank1", late, timeout=2).to_here(timeout=2), None),
    "RRef proxy": (lambda: owned.rpc_sync(timeout=2).method(), None),
    "distributed autograd": (distributed_backward, None),
    "DataLoader": (lambda: next(loader), None),
    "timeout=0": (lambda: rpc.rpc_sync("rank1", late, timeout=0), None),
}


def attempt(name, call):
    began = time.monotonic()
    try:
        call()
        outcome = "passed"
    except Exception as error:
        outcome = f"raised {' '.join(str(error).split())[:300]}"
    if RANK == 0:
        sys.stdout.write(f"RESULT {name}: {time.monotonic() - began:.1f} s: {outcome}\n")


if RANK == 1:
    cues.give("late")  # late
    cues.wait("arrive")
else:
    cues.wait("start")
threads = [threading.Thread(target=attempt, args=(name, calls[RANK])) for name, calls in WAITS.items() if calls[RANK]]
for thread in threads:
    thread.start()
time.sleep(DEADLINE_PASSED)
print("every deadline has passed")
cues.wait("end")
os._exit(0)
