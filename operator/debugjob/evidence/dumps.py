"""What can be had of a process from outside: faulthandler's stacks, and /proc/PID/stat."""

import re

from ..wire.records import Frame, Process, Thread

_FRAME = re.compile(r'^ +File "(.*)", line (\d{1,9}),? in (.*)$', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_TICKS_PER_SECOND = 100


def dumped_threads(dump: str) -> tuple[Thread, ...]:
    """faulthandler lists the main thread last, and each stack innermost frame first."""
    stacks = []
    for text in _THREAD.split(dump)[1:]:
        frames = [Frame(file, int(line), function) for file, line, function in reversed(_FRAME.findall(text))]
        if stack := tuple(frame for frame in frames if "/debugjob/agent/" not in frame.file):
            stacks.append(stack)
    if not stacks:
        return ()
    return (*(Thread("thread", stack) for stack in stacks[:-1]), Thread("MainThread", stacks[-1], is_main=True))


def _fields(status: str) -> list[str]:
    return status.rpartition(")")[2].split()


def is_stopped(process: Process) -> bool:
    return any(_fields(status)[:1] in (["T"], ["t"]) for status in process.statuses)


def cpu_seconds(process: Process) -> float | None:
    try:
        before, after = (int(fields[11]) + int(fields[12]) for fields in map(_fields, process.statuses))
    except (ValueError, IndexError):
        return None
    return (after - before) / _TICKS_PER_SECOND
