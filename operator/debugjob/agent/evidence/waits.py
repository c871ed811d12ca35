"""What a thread is waiting for, as far as its frames tell."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import re
import sys
from types import FrameType
from typing import Any
from urllib.parse import urlparse

from .activity import is_users, locals_of

Wait = dict[str, Any]

_C10D = "torch.distributed.distributed_c10d"
_NEW_GROUP = ("new_group", "_new_group_with_tag")
_BY_FUNCTION = {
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
}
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
_CLOCK = re.compile(r"\b(time|monotonic|perf_counter|now)\(\)")
_ARITHMETIC = (ast.Expression, ast.Constant, ast.Name, ast.Load, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div)


def classify(frames: list[FrameType], line: int | None = None) -> Wait:
    """`line` is the innermost user frame's, if that frame has been unwound."""
    inner = max((index for index, frame in enumerate(frames) if is_users(frame)), default=-1)
    for frame in frames[inner + 1 :]:  # what the user called says more than how that waits
        with contextlib.suppress(Exception):  # another version of torch
            if wait := _known_call(frame, frames):
                return wait
    for frame in frames[inner + 1 :]:
        if kind := _BY_MODULE.get(_module(frame).partition(".")[0]):
            if frame.f_code.co_name in ("_bootstrap", "_bootstrap_inner", "run"):
                continue
            target = locals_of(frame).get("self") if frame.f_code.co_name == "join" else None
            seconds = _number(locals_of(frame).get("timeout"))
            return {"kind": "thread" if target else kind, "thread": getattr(target, "ident", None), "seconds": seconds}
    return _from_source(frames[inner], line or frames[inner].f_lineno) if inner >= 0 else {"kind": "idle"}


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) and 0 <= value < 1e12 else None


def _known_call(frame: FrameType, frames: list[FrameType]) -> Wait | None:
    module, name = _module(frame), frame.f_code.co_name
    if (module, name) in _BY_FUNCTION:
        return {"kind": _BY_FUNCTION[module, name]}
    if (module, name) in ((_C10D, "init_process_group"), ("torch.distributed.rpc", "init_rpc")):
        return _rendezvous(locals_of(frame), frames)
    if module.startswith("torch.distributed.elastic") and name == "_rendezvous":
        return _rendezvous({"world_size": None}, frames)
    if module == _C10D and name in _NEW_GROUP:
        return {"kind": "collective", "op": "new_group", "group": "0"}
    if module == _C10D and "group" in frame.f_code.co_varnames and not name.startswith("_"):
        return _communication(name, locals_of(frame))
    if module == "torch.distributed.rpc.api" and name == "rpc_sync":
        return {"kind": "rpc", "peer": sys.modules[module]._to_worker_info(locals_of(frame)["to"]).id}
    if name == "_watched_wait" and (transfer := (known := locals_of(frame))["self"].transfers.get(known["work"])):
        op, group, peer = transfer
        return _communication(op, {"group": group, "group_src" if op == "recv" else "group_dst": peer})
    return None


def _communication(op: str, variables: Any) -> Wait:
    c10d = sys.modules[_C10D]
    group = variables.get("group") or c10d._get_default_group()
    wait = {"kind": "collective", "op": op, "group": c10d._world.pg_names.get(group)}
    if hasattr(variables.get("tensor"), "shape"):
        wait["shapes"] = [list(variables["tensor"].shape)]
    if op.startswith(("send", "recv")):
        end = "src" if op.startswith("recv") else "dst"
        peer, in_group = variables.get(end), variables.get(f"group_{end}")
        if peer is None and in_group is not None:
            peer = c10d.get_global_rank(group, in_group)
        wait.update(kind=op[:4], peer=peer)
    return wait


def _rendezvous(variables: Any, frames: list[FrameType]) -> Wait:
    def given(name: str) -> int | None:
        value = variables.get(name, -1)
        text = os.environ.get(name.upper(), "")
        return value if value != -1 else int(text) if text.isdecimal() else None

    options = variables.get("rpc_backend_options")
    url = urlparse(variables.get("init_method") or getattr(options, "init_method", None) or "env://")
    host, port = (
        (url.hostname, url.port) if url.scheme == "tcp" else map(os.environ.get, ("MASTER_ADDR", "MASTER_PORT"))
    )
    wait = {"kind": "rendezvous", "rank": given("rank"), "worldSize": given("world_size")}
    for frame in frames:
        if frame.f_code.co_name == "patient_connect" and (dialled := locals_of(frame)).get("host"):
            host, port = dialled["host"], dialled["port"]
    has_met = any(frame.f_code.co_name in ("_new_process_group_helper", "_init_rpc_backend") for frame in frames)
    address = {"host": host, "port": int(port or 0)} if url.scheme in ("tcp", "env") else {}
    return {**wait, **address, "hasStore": has_met}


def _from_source(frame: FrameType, line: int) -> Wait:
    text = linecache.getline(frame.f_code.co_filename, line).strip()
    if sleep := re.search(r"\bsleep\(([^()]*)", text):
        return {"kind": "sleep", "seconds": _arithmetic(sleep[1], frame), "isTimed": _is_in_timed_loop(frame, line)}
    return {"kind": next((kind for pattern, kind in _BY_SOURCE if re.search(pattern, text)), "call")}


def _arithmetic(text: str, frame: FrameType) -> float | None:
    with contextlib.suppress(Exception):
        tree = ast.parse(text.strip(), mode="eval")
        if all(isinstance(node, _ARITHMETIC) for node in ast.walk(tree)):
            names = {**frame.f_globals, **locals_of(frame)}
            numbers = {name: value for name, value in names.items() if type(value) in (int, float)}
            return _number(eval(compile(tree, "<sleep>", "eval"), {"__builtins__": {}}, numbers))
    return None


def _is_in_timed_loop(frame: FrameType, line: int) -> bool:
    """Whether it is in a loop that will end by itself: a `for`, or a `while` that reads the clock."""
    lines = linecache.getlines(frame.f_code.co_filename)
    with contextlib.suppress(SyntaxError, ValueError):
        loops = (node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, (ast.While, ast.For)))
        around = [loop for loop in loops if loop.lineno <= line <= (loop.end_lineno or 0)]
        if not around or isinstance(around[-1], ast.For):
            return True
        return bool(_CLOCK.search("".join(lines[around[-1].lineno - 1 : around[-1].end_lineno])))
    return True
