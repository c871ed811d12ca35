"""What the end of a pod's log says of how its processes died. Plain searches come first, since logs are long."""

import re
import signal
from dataclasses import dataclass

from ...evidence.dumps import dumped_threads
from ...wire.records import Frame, Rank

_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in')
_TORCHRUN_FAILURE = re.compile(r"rank +: (\d{1,9}) \(local_rank: \d+\)\s+exitcode +: (-?\d{1,4}) \(pid: (\d{1,9})\)")
_TORCHRUN_STOPS = re.compile(r"Sending process (\d{1,9}) closing signal")
_SPAWN_FAILURE = re.compile(r"process (\d{1,9}) terminated with (?:signal (SIG[A-Z]+)|exit code (\d{1,3}))")
_LIGHTNING_FAILURE = re.compile(r"\[rank: (\d{1,9})\] Child process with PID \d+ terminated with code (-?\d{1,3})")
_WATCHDOG = "watchdog thread terminated with exception"
_MOST_FATAL_CHARACTERS = 2000
_SIGNALS = {number.name: int(number) for number in signal.Signals}


@dataclass(frozen=True)
class WorkerExit:
    """As a launcher reports it."""

    rank: Rank
    code: int  # minus a signal's number


def worker_exits(log: str, first_rank: Rank) -> list[WorkerExit]:
    """Without the workers that the launcher stopped because of another."""
    if "ChildFailedError" in log:
        stopped = set(_TORCHRUN_STOPS.findall(log))
        failures = _TORCHRUN_FAILURE.findall(log)
        return [WorkerExit(Rank(int(rank)), int(code)) for rank, code, pid in failures if pid not in stopped]
    if "ProcessExitedException" in log and (spawned := _SPAWN_FAILURE.search(log)):
        code = -_SIGNALS.get(spawned[2], 0) if spawned[2] else int(spawned[3])
        return [WorkerExit(Rank(first_rank + int(spawned[1])), code)]
    if "Child process with PID" in log and (child := _LIGHTNING_FAILURE.search(log)):
        return [WorkerExit(Rank(int(child[1])), int(child[2]))]
    return []


def is_stopping_workers(log: str) -> bool:
    return "closing signal" in log or "Terminating process" in log  # torchrun, and mp.spawn


def crashed_aborting(log: str) -> bool:
    """faulthandler can crash as it prints the stack of a thread that still runs."""
    _, aborted, dump = log.partition("Fatal Python error: Aborted")
    return bool(aborted) and "Fatal Python error: Segmentation" in dump.partition("Extension modules")[0]


def abort_reason(log: str, rank: Rank) -> str:
    """What a process printed as it aborted. An error that it logged and survived is not in it."""
    if _WATCHDOG in log:
        for line in reversed(log.splitlines()):
            if _WATCHDOG in line and f"[rank{rank}]" in line:
                return line
    start = log.rfind("terminate called")
    return log[start : start + _MOST_FATAL_CHARACTERS] if start >= 0 else ""


def last_traceback(log: str) -> str:
    start = log.rfind("Traceback (most recent call last)")
    return log[start:] if start >= 0 else ""


def printed_place(traceback: str) -> Frame | None:
    frames = (Frame(file, int(line)) for file, line in reversed(_FRAME.findall(traceback)))
    return next((frame for frame in frames if frame.is_users and "/bin/" not in frame.file), None)


def crash_place(log: str) -> Frame | None:
    """The first crash's, since any others follow from it."""
    _, crashed, dump = log.partition("Fatal Python error")
    if not crashed:
        return None
    dump = dump.partition("Fatal Python error")[0]
    current = dumped_threads("Current thread" + dump.partition("Current thread")[2].partition("\n\n")[0])
    threads = [*current, *reversed(dumped_threads(dump.partition("Extension modules")[0]))]
    return next((thread.place for thread in threads if thread.place), None)
