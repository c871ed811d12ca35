"""Whether threads are getting anywhere."""

from __future__ import annotations

import json
import sys
import threading
import time
from types import FrameType
from typing import Any

from ...wire.sources import is_library
from ..support import AGENT_DIR, own_threads

RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_BUSY = 0.05  # of a core
_last_pulse: dict[str, Any] = {}


def frames_by_thread() -> dict[int, list[FrameType]]:
    """Outermost frame first, without the threads of the agent and the debugger."""
    hidden = {thread.ident for thread in threading.enumerate() if getattr(thread, "is_pydev_daemon_thread", False)}
    stacks: dict[int, list[FrameType]] = {}
    frame: FrameType | None
    for ident, frame in sys._current_frames().items():
        while frame is not None and ident not in own_threads and ident not in hidden:
            stacks.setdefault(ident, []).insert(0, frame)
            frame = frame.f_back
    return stacks


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith(AGENT_DIR)


def position(frames: list[FrameType]) -> int:
    return hash(tuple((id(frame.f_code), frame.f_lasti) for frame in frames))


def state(frames: list[FrameType]) -> int:
    """Changes when a variable of the user's does."""
    marks: list[object] = []
    for frame in filter(is_users, frames):
        for value in list(frame.f_locals.values()):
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
    daemons = {t.ident for t in threading.enumerate() if t.daemon and not isinstance(t, threading._DummyThread)}
    stacks = {ident: frames for ident, frames in frames_by_thread().items() if ident not in daemons}
    counters = [thread_counters(ident) for ident in stacks]
    started, is_waiting = collective_progress()
    before, cpu = dict(_last_pulse), sum(cpu for cpu, _, _ in counters) or time.process_time()
    _last_pulse.update(at=time.monotonic(), cpu=cpu, counts=(started, sum(io for _, io, _ in counters)), state=None)
    if not before or _last_pulse["counts"] != before["counts"]:
        return True
    # A wait for NCCL spins.
    if not is_waiting and abs(cpu - before["cpu"]) > _BUSY * (_last_pulse["at"] - before["at"]):
        return True
    from ..foreign_threads import entries

    _last_pulse["state"] = [entries[0], *(state(frames) for frames in stacks.values() if any(map(is_users, frames)))]
    return before["state"] not in (None, _last_pulse["state"])
