"""What a thread is waiting for, as far as its frames tell."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import sys
from types import FrameType
from typing import Any
from urllib.parse import urlparse

from ...wire.records import Wait
from .. import flight
from .frames import is_users, locals_of
from .structure import Spot, arithmetic, is_in_timed_loop

_C10D = "torch.distributed.distributed_c10d"
_NEW_GROUP = ("new_group", "_new_group_with_tag")
_BY_FUNCTION = {
    (_C10D, "destroy_process_group"): "closing",
    ("torch.distributed.rpc.api", "shutdown"): "idle",
    ("torch.distributed.rpc.api", "_all_gather"): "idle",
    ("torch.utils.data._utils.worker", "_worker_loop"): "idle",
    ("concurrent.futures.thread", "_worker"): "idle",
    ("multiprocessing.pool", "worker"): "idle",
    ("torch.futures", "wait"): "future",
    ("torch.futures", "wait_all"): "future",
    ("torch.distributed.rpc.rref_proxy", "_invoke_rpc"): "future",
    ("torch.utils.data.dataloader", "_get_data"): "loader",
    ("torch.multiprocessing.spawn", "join"): "children",
    ("multiprocessing.process", "join"): "children",
    ("threading", "_shutdown"): "thread",
    ("torch.cuda", "synchronize"): "device",
    ("torch.cuda.streams", "synchronize"): "device",
}
# DDP's constructor calls its collectives from C++. On NCCL they are often the first, which connects.
_IN_DDP = ("_verify_param_shape_across_processes", "_sync_params_and_buffers")
_BY_MODULE = {
    "subprocess": "children",
    "multiprocessing": "queue",
    "queue": "queue",
    "concurrent": "queue",
    "threading": "queue",
    **dict.fromkeys(("socket", "ssl", "http", "urllib3", "selectors", "asyncio", "grpc"), "network"),
}
_BY_SOURCE = (
    (r"\.(recv|recv_into|recvfrom|accept|connect|read|readline|sendall)\(|\binput\(|\bselect\(", "network"),
    (r"\.(wait|to_here|backward)\(", "future"),
    (r"^(async )?with |\.acquire\(", "lock"),
)
_SYNCHRONIZES = re.compile(r"\.(item|cpu|tolist|synchronize)\(")


def uses_gpu() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False)) or flight.uses_nccl()


def classify(frames: list[FrameType], line: int | None = None) -> Wait:
    """`line` is the innermost user frame's, if that frame has been unwound."""
    inner = max((index for index, frame in enumerate(frames) if is_users(frame)), default=-1)
    libraries = frames[inner + 1 :]
    for frame in libraries:  # what the user called says more than how that waits
        with contextlib.suppress(Exception):  # another version of torch
            if wait := _known_call(frame, frames):
                return wait
    for frame in libraries:
        kind = _BY_MODULE.get(_module(frame).partition(".")[0])
        if kind and frame.f_code.co_name not in ("_bootstrap", "_bootstrap_inner", "run"):
            return _in_standard_library(kind, frame)
    if inner < 0:
        return Wait("idle")
    return _from_source(Spot(frames[inner], line or frames[inner].f_lineno), libraries)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _in_standard_library(kind: str, frame: FrameType) -> Wait:
    seconds = arithmetic("timeout", frame)
    joined = locals_of(frame).get("self") if frame.f_code.co_name == "join" else None
    if joined is None:
        return Wait(kind, seconds=seconds)
    return Wait("thread", thread=getattr(joined, "ident", None), seconds=seconds)


def _known_call(frame: FrameType, frames: list[FrameType]) -> Wait | None:
    module, name = _module(frame), frame.f_code.co_name
    if (module, name) in _BY_FUNCTION:
        return Wait(_BY_FUNCTION[module, name])
    if (module, name) in ((_C10D, "init_process_group"), ("torch.distributed.rpc", "init_rpc")):
        return _rendezvous(locals_of(frame), frames)
    if module.startswith("torch.distributed.elastic") and name == "_rendezvous":
        return _rendezvous({"world_size": None}, frames)
    if module == _C10D and name in _NEW_GROUP:
        return Wait("collective", "new_group", "0")
    if module == _C10D and "group" in frame.f_code.co_varnames and not name.startswith("_"):
        return _communication(name, locals_of(frame))
    if module == "torch.distributed.utils" and name in _IN_DDP:
        return _communication("DistributedDataParallel", {"group": locals_of(frame)["process_group"]})
    if module == "torch.distributed.rpc.api" and name == "rpc_sync":
        return Wait("rpc", peer=sys.modules[module]._to_worker_info(locals_of(frame)["to"]).id)
    if name == "_watched_wait":  # see timeouts/calls.py
        op, group, peer = locals_of(frame)["transfer"]
        return _communication(op, {"group": group, "group_src": peer, "group_dst": peer})
    return None


def _communication(op: str, variables: Any) -> Wait:
    c10d = sys.modules[_C10D]
    group = variables.get("group") or c10d._get_default_group()
    name, tensor = c10d._world.pg_names.get(group), variables.get("tensor")
    shapes = (tuple(tensor.shape),) if hasattr(tensor, "shape") else None
    if not op.startswith(("send", "recv")):
        return Wait("collective", op, name, shapes)
    end = "src" if op.startswith("recv") else "dst"
    peer, in_group = variables.get(end), variables.get(f"group_{end}")
    if peer is None and in_group is not None:
        peer = c10d.get_global_rank(group, in_group)
    return Wait(op[:4], op, name, shapes, peer)


def _rendezvous(variables: Any, frames: list[FrameType]) -> Wait:
    def given(name: str) -> int | None:
        value: int | None = variables.get(name, -1)
        if value != -1:
            return value
        text = os.environ.get(name.upper(), "")
        return int(text) if text.isdecimal() else None

    host, port = _master(variables, frames)
    has_met = any(frame.f_code.co_name in ("_new_process_group_helper", "_init_rpc_backend") for frame in frames)
    return Wait(
        "rendezvous", rank=given("rank"), world_size=given("world_size"), host=host, port=port, has_store=has_met
    )


def _master(variables: Any, frames: list[FrameType]) -> tuple[str | None, int | None]:
    options = variables.get("rpc_backend_options")
    url = urlparse(variables.get("init_method") or getattr(options, "init_method", None) or "env://")
    if url.scheme not in ("tcp", "env"):
        return None, None
    for frame in frames:
        if frame.f_code.co_name == "patient_connect" and (dialled := locals_of(frame)).get("host"):
            return dialled["host"], int(dialled["port"] or 0)
    if url.scheme == "tcp":
        return url.hostname, url.port or 0
    return os.environ.get("MASTER_ADDR"), int(os.environ.get("MASTER_PORT") or 0)


def _from_source(spot: Spot, libraries: list[FrameType]) -> Wait:
    text = linecache.getline(spot.file, spot.line).strip()
    is_in_another_call = bool(libraries) and "sleep" not in libraries[0].f_code.co_name  # of the same line
    if not is_in_another_call and (sleep := re.search(r"\bsleep\(([^()]*)", text)):
        return Wait("sleep", seconds=arithmetic(sleep[1], spot.frame), is_timed=is_in_timed_loop(spot))
    innermost = linecache.getline(libraries[-1].f_code.co_filename, libraries[-1].f_lineno or 0) if libraries else ""
    if _SYNCHRONIZES.search(text + innermost) and uses_gpu():
        return Wait("device")
    if any(frame.f_code.co_name == "_engine_run_backward" for frame in libraries):
        return Wait("future", "backward")
    return Wait(next((kind for pattern, kind in _BY_SOURCE if re.search(pattern, text)), "call"))
