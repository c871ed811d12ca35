"""What each of torch's ranks is doing: waiting for other ranks, working, or blocked by itself."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ..wire.ranks import name_ranks
from .evidence import Collective, Evidence, Frame, Pod, Process, Thread
from .verdict import Culprit, at

REMOTE_WAITS = ("collective", "send", "recv", "rpc", "future", "rendezvous")
_BUSY = 0.1  # of a core
_PROGRESS_BYTES = 4096  # more than a polling loop logs
_LONG_SLEEP = 300.0
_MOST_LINES = 8


def is_working(thread: Thread, process: Process) -> bool:
    if thread.has_changed or thread.io_bytes >= _PROGRESS_BYTES:
        return True
    if thread.wait.kind in REMOTE_WAITS or thread.wait.kind == "idle":
        return thread.cpu_seconds > _BUSY * process.seconds and thread.wait.kind == "future"
    is_streaming = thread.wait.kind in ("network", "call") and thread.wakeups > 5 and thread.positions == 1
    return is_streaming or thread.cpu_seconds > _BUSY * process.seconds


@dataclass(frozen=True)
class Cause:
    """Why a rank that waits for no other does not go on."""

    kind: str
    words: str  # continues "rank N ..."
    thread: Thread
    # working: it is getting somewhere. unsure: it may end by itself. blocked: nothing suggests that it will.
    outlook: str


@dataclass
class Stance:
    rank: int
    pod: Pod
    process: Process

    @cached_property
    def handlers(self) -> list[Thread]:
        return [thread for thread in self.process.threads if thread.is_handler and thread.place]

    @cached_property
    def thread(self) -> Thread:
        """The one that others wait for: a caller is served by a handler, whatever the main thread does."""
        main = self.process.main
        if self.handlers and (main.wait.kind not in ("collective", "send", "recv", "rendezvous")):
            return min(self.handlers, key=lambda t: (not is_working(t, self.process), t.wait.kind in REMOTE_WAITS))
        talkers = (t for t in self.process.threads if t.place and t.wait.kind in REMOTE_WAITS)
        return next(talkers, main) if main.wait.kind in ("thread", "queue") else main

    @property
    def place(self) -> Frame | None:
        return self.thread.place

    @cached_property
    def pending(self) -> Collective | None:
        """The collective that holds it up. DDP's has no Python frame, and one started early may hold up nothing."""
        wait = self.thread.wait
        unfinished = [entry for entry in self.process.collectives if not entry.is_done]
        if wait.kind == "collective":
            return next((entry for entry in unfinished if entry.group == wait.group), None)
        is_elsewhere = self.thread.has_changed or self.thread.positions > 1 or wait.kind not in ("future", "call")
        return None if is_elsewhere else max(unfinished, key=lambda entry: entry.age, default=None)

    @cached_property
    def is_waiting(self) -> bool:
        thread = self.thread
        return bool(self.pending) or (thread.wait.kind in REMOTE_WAITS and not is_working(thread, self.process))

    @property
    def is_idle(self) -> bool:
        return self.thread.wait.kind == "idle" and self.process.dump is None and not self.thread.has_changed

    @property
    def group(self) -> str | None:
        return self.pending.group if self.pending else self.thread.wait.group

    @property
    def op(self) -> str:
        wait = self.thread.wait
        return wait.op or (self.pending.op if self.pending else {"rpc": "an RPC"}.get(wait.kind, f"a {wait.kind}"))

    @property
    def culprit(self) -> Culprit:
        return Culprit(self.rank, self.pod, self.place if self.is_waiting else self.cause.thread.place or self.place)

    @cached_property
    def cause(self) -> Cause:
        return _cause(self.pod, self.process, self.thread)

    def describe(self) -> str:
        if self.is_idle:
            return f"idle{at(self.place)}"
        if not self.is_waiting:
            return f"{self.cause.words}{at(self.cause.thread.place)}"
        wait, entry = self.thread.wait, self.pending
        members = self.process.groups.get(self.group or "")
        whom = (
            f" with rank {wait.peer}" if wait.peer is not None else f" among {name_ranks(members)}" if members else ""
        )
        return f"waiting in {self.op}{f' #{entry.sequence}' if entry else ''}{whom}{at(self.place)}"


def _cause(pod: Pod, process: Process, thread: Thread, depth: int = 0) -> Cause:
    if process.dump is not None:
        return _cause_from_outside(process)
    wait = thread.wait
    if wait.kind in ("loader", "children") and depth < 3 and (inner := _child_cause(pod, process, wait.kind, depth)):
        return inner
    if is_working(thread, process):
        doing = "reads or writes" if thread.io_bytes >= _PROGRESS_BYTES else "is working"
        return Cause("io" if thread.io_bytes >= _PROGRESS_BYTES else "busy-rank", doing, thread, "working")
    others = [t for t in process.threads if t is not thread and t.place and not (t.is_daemon and wait.kind == "lock")]
    if wait.kind in ("lock", "queue", "thread", "call") and depth < 3:
        helper = next((other for other in others if is_working(other, process)), None)
        helper = helper or next((other for other in others if other.ident == wait.thread), None)
        if wait.kind in ("queue", "thread"):
            helper = helper or next((t for t in others if t.wait.kind in ("lock", "network", "sleep")), None)
        if helper:
            return _cause(pod, process, helper, depth + 1)
    is_bounded = wait.seconds is not None and wait.seconds < _LONG_SLEEP
    if wait.kind == "sleep":
        if (wait.seconds or 0) >= _LONG_SLEEP:
            return Cause("sleeping", "sleeps for a long time", thread, "blocked")
        if wait.is_timed or not thread.wakeups:
            return Cause("sleeping", "sleeps", thread, "unsure")
        return Cause("polling", "polls for something that does not change", thread, "blocked")
    if wait.kind in ("lock", "queue", "thread"):
        what = {"lock": "a lock", "queue": "a queue or an event", "thread": "a thread"}[wait.kind]
        is_sure = not is_bounded or (thread.wakeups > 1 and wait.kind == "queue")
        return Cause("lock-deadlock", f"waits for {what}", thread, "blocked" if is_sure else "unsure")
    if wait.kind == "loader":
        return Cause("dataloader-stuck", "waits for a DataLoader whose workers are idle", thread, "unsure")
    what = {"network": "the network or a file", "children": "a child process"}.get(wait.kind, "a call that is idle")
    return Cause("blocked-call", f"waits for {what}", thread, "unsure")


def _child_cause(pod: Pod, parent: Process, kind: str, depth: int) -> Cause | None:
    def is_child(process: Process) -> bool:
        forkservers = (other.pid for other in pod.processes if other.ppid == parent.pid and other.kind == "launcher")
        is_ours = (
            process.ppid == parent.pid or process.ppid in forkservers or (process.dump and process.kind == "worker")
        )
        return bool(is_ours) and process.kind != "launcher" and process.main.wait.kind != "idle"

    causes = [_cause(pod, child, child.main, depth + 1) for child in filter(is_child, pod.processes)]
    cause = min(causes, key=lambda cause: ("blocked", "unsure", "working").index(cause.outlook), default=None)
    if cause is None:
        return None
    name = "dataloader-stuck" if kind == "loader" and cause.outlook != "working" else cause.kind
    child = "DataLoader worker" if kind == "loader" else "child process"
    return Cause(name, f"waits for a {child} that {cause.words}", cause.thread, cause.outlook)


def _cause_from_outside(process: Process) -> Cause:
    # The thread that holds the GIL is not one that sits in torch or threading, which let go of it.
    in_own_code = [thread for thread in process.threads if thread.frames[-1].is_users]
    thread = process.main if process.main in in_own_code or not in_own_code else in_own_code[0]
    if process.is_stopped:
        return Cause("process-stopped", "has been stopped by a signal", thread, "blocked")
    is_idle = process.cpu_from_outside is not None and process.cpu_from_outside < 0.05
    words = f"holds the GIL in a native call that {'is blocked' if is_idle else 'has not returned'}"
    return Cause("native-call-holds-gil", words, thread, "blocked" if is_idle else "unsure")


def stances_of(evidence: Evidence) -> list[Stance]:
    """One for each process that takes part in the job, or, for a pod with none yet, for its likeliest process."""
    stances = []
    for pod in evidence.pods:
        programs = [process for process in pod.processes if process.kind == "program"]
        joined = [
            p for p in programs if p.world_size or p.main.wait.kind == "rendezvous" or (p.dump and p.rank is not None)
        ]
        pids = {process.pid for process in joined}
        members = [process for process in joined if process.ppid not in pids or process.main.wait.kind == "rendezvous"]
        per_pod = evidence.snapshot.job.spec.processes_per_pod
        # A worker that has not joined yet is known by its launcher's RANK.
        taken = {process.rank for process in members}
        members += {p.rank: p for p in reversed(programs) if per_pod > 1 and p.rank not in taken}.values()
        for process in members or (programs or pod.processes)[:1]:
            claimed = process.main.wait.rank if process.main.wait.kind == "rendezvous" and len(members) > 1 else None
            rank = next(r for r in (claimed, process.rank, pod.index * per_pod) if r is not None)
            stances.append(Stance(pod.index * per_pod if process.kind == "launcher" else rank, pod, process))
    return stances


def describe_all(stances: list[Stance]) -> list[str]:
    alike = defaultdict(list)
    for stance in stances:
        alike[stance.describe()].append(stance.rank)
    lines = [f"{name_ranks(ranks)}: {words}" for words, ranks in sorted(alike.items(), key=lambda item: len(item[1]))]
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 2], "...", lines[-1]]
