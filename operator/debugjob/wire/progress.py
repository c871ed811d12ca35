"""The one definition of progress, for `why`, for `Stalled` and for the history.

A process *advances* when it takes an optimizer step, starts or finishes a collective, or serves a call.
It *works* when it computes, moves data or changes its variables. Either is progress. Spinning in a wait is not.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .records import Process, Thread
from .state import StateReport

REMOTE_WAITS = ("collective", "send", "recv", "rpc", "future", "rendezvous")
FINISHED = ("idle", "closing")
LONGEST_KERNEL_SECONDS = 600.0  # NCCL's default timeout; until then a busy GPU counts as work

_BUSY = 0.1  # of a core
_BYTES_A_SECOND = 2048  # more than a polling loop logs
_WAKEUPS_A_SECOND = 2.5


def has_advanced(process: Process) -> bool:
    return bool(process.new_steps or process.new_collectives or process.new_calls)


def moves_data(thread: Thread, seconds: float) -> bool:
    return thread.io_bytes >= _BYTES_A_SECOND * max(seconds, 1)


def is_working(thread: Thread, seconds: float) -> bool:
    if thread.has_changed or moves_data(thread, seconds):
        return True
    kind, is_busy = thread.wait.kind, thread.cpu_seconds > _BUSY * max(seconds, 0.1)
    if kind == "future":  # which may be a backward pass
        return is_busy
    if kind in (*REMOTE_WAITS, *FINISHED, "device"):
        return False
    wakes_often = thread.wakeups > _WAKEUPS_A_SECOND * max(seconds, 2)
    is_streaming = kind in ("network", "call") and wakes_often and thread.positions == 1
    return is_busy or is_streaming


def helpers_of(thread: Thread, threads: Sequence[Thread]) -> list[Thread]:
    """The user's other threads, whose work may end this one's wait. A daemon may only be a heartbeat."""
    if thread.wait.kind in (*REMOTE_WAITS, "device", "closing"):
        return []
    counts_daemons = thread.wait.kind in ("queue", "thread", "call")
    return [
        other for other in threads if other is not thread and other.place and (counts_daemons or not other.is_daemon)
    ]


def has_moved(process: Process) -> bool:
    handlers = [thread for thread in process.threads if thread.is_handler]
    threads = [process.main, *handlers, *helpers_of(process.main, process.threads)]
    return has_advanced(process) or any(is_working(thread, process.seconds) for thread in threads)


def is_job_stalled(pods: Collection[StateReport]) -> bool:
    """A pod that waits for its own GPU may be working, unless another has stalled meanwhile."""
    return any(pod.is_stalled for pod in pods) and all(pod.is_stalled or pod.awaits_device for pod in pods)
