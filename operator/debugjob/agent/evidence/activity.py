"""Whether threads are getting anywhere."""

from __future__ import annotations

import functools
import json
import operator
import sys
import threading
import time
from types import FrameType
from typing import Any

from ...wire.sources import is_library
from .. import process
from ..support import AGENT_DIR, own_threads

RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_BUSY = 0.05  # of a core
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
_last_pulse: dict[str, Any] = {}


def frames_by_thread() -> dict[int, list[FrameType]]:
    """Outermost frame first, without the threads of the agent and the debugger. See `Agent.borrowing`."""
    hidden = {thread.ident for thread in threading.enumerate() if getattr(thread, "is_pydev_daemon_thread", False)}
    hidden |= own_threads
    return {ident: _stack(frame) for ident, frame in sys._current_frames().items() if ident not in hidden}


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, f_locals leaves a copy on the frame, which would keep alive a model that is deleted later."""
    left_behind, code = frame.f_locals, frame.f_code
    variables = dict(left_behind)
    if sys.version_info >= (3, 11) and sys.version_info < (3, 13) and code.co_flags & _IS_FUNCTION:
        import ctypes

        # A tracer would write the emptied copy back. This call, which has nothing to write, tells Python not to.
        disarm = functools.partial(ctypes.pythonapi.PyFrame_LocalsToFast, ctypes.py_object(frame), 0)
        is_made_by_exec = variables.keys() - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        if not is_made_by_exec and sys.getrefcount(left_behind) == 3:  # any more, and the program holds its locals()
            # In C, so that no other thread runs between the two.
            list(map(operator.methodcaller("__call__"), (left_behind.clear, disarm)))
    return variables


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith(AGENT_DIR)


def position(frames: list[FrameType]) -> int:
    return hash(tuple((id(frame.f_code), frame.f_lasti) for frame in frames))


class Variables:
    """The user's, on one thread. Compared depth by depth, since a look inside a polling loop's helper is no change."""

    def __init__(self) -> None:
        self._by_depth: list[int] = []

    def have_changed(self, frames: list[FrameType]) -> bool:
        before, now = self._by_depth, [_fingerprint(frame) for frame in frames if is_users(frame)]
        self._by_depth = now + before[len(now) :]
        return before[: len(now)] != now[: len(before)]


def _fingerprint(frame: FrameType) -> int:
    marks: list[object] = []
    for value in locals_of(frame).values():
        kind = type(value)
        marks.append(repr(value) if kind is float else value if kind in (int, str) else id(value))
        marks.append(len(value) if kind in (list, dict, set, bytearray) else 0)
    return hash(tuple(marks))


def thread_counters(ident: int) -> tuple[float, int, int]:
    """CPU seconds, bytes read and written, and wake-ups. Zeros where there is no /proc."""
    thread = threading._active.get(ident)  # type: ignore[attr-defined]
    task = f"/proc/self/task/{getattr(thread, 'native_id', None)}"
    counters = []
    for name in ("schedstat", "io"):
        try:
            with open(f"{task}/{name}") as file:
                counters.append(file.read().split())
        except OSError:
            counters.append(["0"] * 4)
    schedule, io = counters
    return int(schedule[0]) / 1e9, int(io[1]) + int(io[3]), int(schedule[2])


def read_recorders(**options: bool) -> list[dict[str, Any]]:
    native = sys.modules.get("torch._C._distributed_c10d")
    if not getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None):
        return []
    return [json.loads(getattr(native, name)(**options)) for name in RECORDERS if hasattr(native, name)]


def collective_progress() -> tuple[int, bool]:
    """How many collectives have been started, and whether one is unfinished."""
    groups = [
        group for dump in read_recorders(includeCollectives=False) for group in dump.get("pg_status", {}).values()
    ]
    counts = [(int(group["last_enqueued_collective"]), int(group["last_completed_collective"])) for group in groups]
    return sum(started for started, _ in counts), any(started > finished for started, finished in counts)


def has_moved() -> bool:
    """Since the last call. This runs unasked, so it reads variables only in a process that seems idle."""
    with process.current.borrowing:
        return _has_moved()


def _has_moved() -> bool:
    daemons = {t.ident for t in threading.enumerate() if t.daemon and not isinstance(t, threading._DummyThread)}
    stacks = {ident: frames for ident, frames in frames_by_thread().items() if ident not in daemons}
    counters = [thread_counters(ident) for ident in stacks]
    started, is_waiting = collective_progress()
    before, cpu = dict(_last_pulse), sum(cpu for cpu, _, _ in counters) or time.process_time()
    _last_pulse.update(at=time.monotonic(), cpu=cpu, counts=(started, sum(io for _, io, _ in counters)), variables=None)
    if not before or _last_pulse["counts"] != before["counts"]:
        return True
    # A wait for NCCL spins.
    if not is_waiting and abs(cpu - before["cpu"]) > _BUSY * (_last_pulse["at"] - before["at"]):
        return True
    from ..foreign_threads import entries

    known = before["variables"] or {}
    variables = {ident: known.get(ident) or Variables() for ident in stacks if any(map(is_users, stacks[ident]))}
    changed = [ident for ident in variables if variables[ident].have_changed(stacks[ident])]
    _last_pulse.update(variables=variables, calls=entries[0])
    if before["variables"] is None:
        return False
    return bool(changed) or variables.keys() != known.keys() or entries[0] != before["calls"]
