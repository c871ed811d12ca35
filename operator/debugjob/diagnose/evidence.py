"""What is known about a job at one moment. It comes from pods, so all of it is checked as it is read."""

import contextlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ..api.model import Json
from ..targets.target import Snapshot
from ..wire.sources import is_library

_DUMPED_FRAME = re.compile(r'^ +File "(.*)", line (\d{1,9}),? in (.*)$', re.MULTILINE)
_DUMPED_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_TICKS_PER_SECOND = 100


class _Fact(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, allow_inf_nan=False)


class Frame(_Fact):
    file: str
    line: int
    function: str = ""
    source: str = ""

    @property
    def is_users(self) -> bool:
        return not is_library(self.file) and "/debugjob/agent/" not in self.file

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


class Wait(_Fact):
    """See agent/evidence/waits.py."""

    kind: str = "call"
    op: str | None = None
    group: str | None = None
    shapes: list[list[int]] | None = None
    peer: int | None = None
    thread: int | None = None
    seconds: float | None = None
    is_timed: bool = False
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    port: int | None = None
    has_store: bool = False


class Thread(_Fact):
    name: str
    frames: list[Frame]  # outermost first
    ident: int = 0
    wait: Wait = Wait()
    is_main: bool = False
    is_daemon: bool = False
    is_handler: bool = False
    cpu_seconds: float = 0
    io_bytes: int = 0
    wakeups: int = 0
    positions: int = 1
    has_changed: bool = False
    waiting_share: float = 0

    @property
    def place(self) -> Frame | None:
        """The innermost frame of the user's code."""
        return next((frame for frame in reversed(self.frames) if frame.is_users), None)


class Collective(_Fact):
    group: str
    sequence: int
    op: str
    shapes: list[list[int]] = []
    is_done: bool = True
    at: float = 0
    age: float = 0


class Process(_Fact):
    pid: int = 0
    ppid: int = 0
    kind: str = "program"
    label: str = ""
    rank: int | None = None
    world_size: int | None = None  # None until torch has a world
    groups: dict[str, list[int]] = {}  # an empty list is everyone
    threads: list[Thread] = []
    collectives: list[Collective] = []
    seconds: float = 1
    new_collectives: int = 0
    new_calls: int = 0
    waiting_share: float = 0
    master_answer: str | None = None
    own_address_is_loopback: bool = False
    notes: list[str] = []
    # In place of most of the above, from a process whose agent cannot run:
    dump: str | None = None
    statuses: list[str] = []

    @property
    def main(self) -> Thread:
        return next((thread for thread in self.threads if thread.is_main), Thread(name="MainThread", frames=[]))

    @property
    def is_stopped(self) -> bool:
        return any(status.rpartition(")")[2].split()[:1] in (["T"], ["t"]) for status in self.statuses)

    @property
    def cpu_from_outside(self) -> float | None:
        with contextlib.suppress(ValueError):
            before, after = (sum(map(int, status.rpartition(")")[2].split()[11:13] or "?")) for status in self.statuses)
            return (after - before) / _TICKS_PER_SECOND
        return None


class Note(_Fact):
    """A line of a rank's termination message."""

    at: float
    rank: int | None = None
    world_size: int | None = None
    error: str | None = None
    lost_peer: bool = False
    place: Frame | None = None
    exit_at: Frame | None = None
    wait: Wait = Wait()


@dataclass
class Pod:
    index: int
    name: str
    processes: list[Process] = field(default_factory=list)
    state: str = "Unknown"  # the debug state
    is_stalled: bool = False
    paused_pids: list[int] = field(default_factory=list)
    unreachable: str | None = None  # why
    notes: list[Note] = field(default_factory=list)
    log: str = ""  # its end, for a rank that has ended
    containers: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)

    def read_answer(self, answer: Json) -> None:
        try:
            self.processes = [_with_dumped_threads(Process.model_validate(found)) for found in answer["processes"]]
            self.state, self.is_stalled = str(answer["state"]), answer["isStalled"] is True
            self.paused_pids = [int(pid) for pid in answer["pausedPids"]]
            self.read_notes("\n".join(note for process in self.processes for note in process.notes))
        except (LookupError, TypeError, ValueError, OverflowError):
            self.unreachable = "its answer cannot be read"

    def read_notes(self, text: str) -> None:
        for line in text.splitlines():
            with contextlib.suppress(ValidationError, ValueError, RecursionError):
                self.notes.append(Note.model_validate(json.loads(line)))


@dataclass(frozen=True)
class Evidence:
    snapshot: Snapshot
    pods: list[Pod]
    job_arguments: str  # what names the job in a command that we advise


def dumped_threads(dump: str) -> list[Thread]:
    """faulthandler lists the main thread last, and each stack innermost frame first."""
    stacks = [
        [Frame(file=file, line=int(line), function=name) for file, line, name in reversed(_DUMPED_FRAME.findall(text))]
        for text in _DUMPED_THREAD.split(dump)[1:]
    ]
    ours = [[frame for frame in stack if "/debugjob/agent/" not in frame.file] for stack in stacks]
    kept = [stack for stack in ours if stack]
    return [
        Thread(name="MainThread" if stack is kept[-1] else "thread", frames=stack, is_main=stack is kept[-1])
        for stack in kept
    ]


def _with_dumped_threads(process: Process) -> Process:
    update: dict[str, Any] = {"threads": dumped_threads(process.dump)} if process.dump else {}
    return process.model_copy(update=update)
