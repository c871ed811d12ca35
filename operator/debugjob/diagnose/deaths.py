"""The first cause among many deaths."""

import math
import re
from dataclasses import dataclass

from ..api.status import RankStatus
from ..wire.ranks import name_ranks
from .evidence import Evidence, Frame, Note, Pod, dumped_threads
from .verdict import Culprit, Verdict, at, odd_ones

_TIMED_OUT = re.compile(r"[Tt]imed out|set timeout")
_SIZES_DIFFER = re.compile(r"op\.preamble\.length <= op\.nbytes|Received data size doesn't match")
_TRACEBACK_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in')
# In the log of a rank that died: a sign, the kind, what happened, and the fix.
_SIGNS = (
    (
        r"insufficient shared memory|unable to (allocate shared memory|write to file </torch_)|signal: Bus error",
        *("shared-memory", "ran out of /dev/shm", "raise the memory limit or the sizeLimit of /dev/shm"),
    ),
    (
        r"CUDA out of memory|OutOfMemoryError|^MemoryError|DefaultCPUAllocator: (can't allocate|not enough)",
        *("out-of-memory", "ran out of memory", "use smaller batches, or more memory"),
    ),
    (
        r"Unable to find (address for|interface for)|connectFullMesh failed",
        *("wrong-interface", "could not connect to its peers", "set GLOO_SOCKET_IFNAME to the pod's interface"),
    ),
    (r"EADDRINUSE", "wrong-port", "found the rendezvous port taken", "give only one process rank 0"),
    (
        r"terminate called without an active exception(?=[\s\S]{0,300}<no Python frame>)",
        *("abort-at-exit", "aborted as Python ended, while a native thread still ran"),
        "end with destroy_process_group() or rpc.shutdown(); with DDP, import torch.distributed.nn at the top",
    ),
)


@dataclass(frozen=True)
class _Death:
    pod: Pod
    status: RankStatus
    note: Note | None  # of the exception that it died of, or of where it stood when it was stopped
    default_rank: int

    @property
    def rank(self) -> int:
        return self.note.rank if self.note and self.note.rank is not None else self.default_rank

    @property
    def is_victim(self) -> bool:
        waited = self.note is not None and _TIMED_OUT.search(self.note.error or "") and self.note.wait.kind != "loader"
        return self.status.reason == "LostPeer" or bool(waited and self.note and self.note.wait.kind != "network")

    @property
    def place(self) -> Frame | None:
        """A crash leaves its stacks in the log; a loader worker's error comes as text inside its parent's."""
        log = self.pod.log
        _, crashed, dump = log.rpartition("Fatal Python error")
        crash = (
            [t.place for t in sorted(dumped_threads(dump), key=lambda t: not t.is_main) if t.place] if crashed else []
        )
        inner = log.rpartition("Original Traceback")[2] if "Original Traceback" in log else "" if self.note else log
        printed = [Frame(file=file, line=int(line)) for file, line in _TRACEBACK_FRAME.findall(inner)]
        own = [frame for frame in reversed(printed) if frame.is_users]
        exits = [note.exit_at for note in self.pod.notes if note.exit_at]
        is_exception = self.status.reason in ("Error", "LostPeer", None)
        return next(filter(None, [*crash, *own * is_exception, self.note.place if self.note else None, *exits]), None)

    @property
    def culprit(self) -> Culprit:
        return Culprit(self.rank, self.pod, self.place)


def _death(pod: Pod, status: RankStatus, per_pod: int) -> _Death:
    errors = sorted((note for note in pod.notes if note.error), key=lambda note: (note.lost_peer, note.at))
    last_seen = (note for note in pod.notes if note.place)
    return _Death(pod, status, next(iter(errors), None) or next(last_seen, None), pod.index * per_pod)


def death(evidence: Evidence) -> Verdict | None:
    snapshot, job = evidence.snapshot, evidence.job_arguments
    per_pod = snapshot.job.spec.processes_per_pod
    everyone = [_death(pod, rank, per_pod) for pod in evidence.pods if (rank := snapshot.rank(pod.index))]
    dead = [one for one in everyone if one.status.state == "Failed" or one.pod.state == "Holding"]
    if not dead or snapshot.status.phase == "Succeeded":
        return None
    victims = [one for one in dead if one.is_victim]
    causes = sorted(
        (one for one in dead if not one.is_victim),
        key=lambda one: (one.status.rank != snapshot.status.first_failed_rank, one.note.at if one.note else 0),
    )
    echo = [f"{name_ranks(one.rank for one in victims)} only lost a peer{at(victims[0].place)}"] if victims else []
    logs = f"debugjob logs {job} --ranks"
    for one in causes or victims:
        for sign, kind, words, advice in _SIGNS:
            if match := re.search(f"^.*(?:{sign}).*$", one.pod.log, re.MULTILINE):
                summary = f"rank {one.rank} {words}{at(one.place)}"
                return Verdict("failed", kind, summary, advice, [one.culprit], echo, [match[0][:300]])
    if aborted := [one for one in causes if _SIZES_DIFFER.search(one.pod.log)]:
        return _shape_mismatch(aborted, [one for one in everyone if one not in causes], echo)
    if causes:
        return _own_death(causes, echo, job)

    if left := [one for one in everyone if one.status.state == "Succeeded"]:
        first = min(left, key=lambda one: one.pod.notes[-1].at if one.pod.notes else 0)
        missed = victims[0].place
        summary = f"rank {first.rank} exited with code 0{at(first.place)} while others still needed it{at(missed)}"
        culprit = Culprit(first.rank, first.pod, first.place or missed)
        return Verdict(
            "failed", "early-exit", summary, "make every rank take the same number of steps", [culprit], echo
        )
    quotes = [one.note.error for one in victims[:1] if one.note and one.note.error]
    absent = [one for one in everyone if one not in victims]
    if absent and not snapshot.status.finished:
        return None  # what the others do can still be seen
    advice = f"run it again with debug.timeouts: Extend, and ask while it hangs; or see: {logs} {victims[0].rank}"
    if absent:
        summary = (
            f"{name_ranks(one.rank for one in absent)} never came to where the others gave up{at(victims[0].place)}"
        )
        return Verdict("failed", "timeout", summary, advice, [one.culprit for one in absent], echo, quotes)
    odd = odd_ones({index: (str(one.place), one.note and one.note.wait.op) for index, one in enumerate(victims)})
    summary = "every rank gave up waiting for another"
    return Verdict("failed", "timeout", summary, advice, [victims[index].culprit for index in odd], echo, quotes)


def _own_death(causes: list[_Death], echo: list[str], job: str) -> Verdict:
    first = causes[0]
    status, note = first.status, first.note
    advice = f"see: debugjob logs {job} --ranks {first.rank}"
    if status.reason == "OOMKilled":
        kind, words, advice = "out-of-memory", "ran out of memory", "raise resources.limits.memory, or use less"
    elif status.reason == "Signal" or "Fatal Python error" in first.pod.log:
        name = re.search(r"SIG[A-Z]+", f"{status.message} {first.pod.log[-2000:]}")
        kind, words = "signal", f"was killed by {name[0] if name else 'a signal'}"
        advice = "look for the kernel's out-of-memory killer in dmesg" if name and name[0] == "SIGKILL" else advice
    elif note and note.error:
        kind, words = "exception", f"raised {note.error.partition(':')[0].split()[0]}"
        advice = f"inspect its frames: debugjob debug {job}" if first.pod.state == "Holding" else advice
    else:
        is_plain = status.reason == "Error"
        kind, words = (
            ("exit-code", f"exited with code {status.exit_code}") if is_plain else ("pod-failed", "lost its pod")
        )
    alike = [one for one in causes if one is first or (first.place and one.place == first.place)]
    quotes = [*filter(None, [(note and note.error) or status.message]), *first.pod.events]
    summary = f"{name_ranks(one.rank for one in alike)} {words}{at(first.place)}"
    return Verdict("failed", kind, summary, advice, [one.culprit for one in alike], echo, quotes)


def _shape_mismatch(aborted: list[_Death], victims: list[_Death], echo: list[str]) -> Verdict:
    """gloo aborts a rank that is sent more than it expects, so that rank's tensor is among the smaller ones."""
    sizes = {one.rank: _elements(one.note) for one in victims if one.note and one.note.wait.shapes}
    smaller = min(sizes.values()) if len(set(sizes.values())) > 1 else -1
    odd = odd_ones({**sizes, **{one.rank: smaller for one in aborted}}) if sizes else []
    blamed = [
        one for one in (*aborted, *victims) if one.rank in odd and len(odd) < len(aborted) + len(sizes)
    ] or aborted
    summary = (
        f"{name_ranks(one.rank for one in blamed)} passed a tensor of another size than the others{at(blamed[0].place)}"
    )
    shapes = [
        f"rank {one.rank} passed {one.note.wait.shapes}" for one in victims[:4] if one.note and one.note.wait.shapes
    ]
    facts = [f"gloo aborted {name_ranks(one.rank for one in aborted)}, which expected fewer bytes", *shapes, *echo]
    advice = "give the tensor the same shape and dtype on every rank"
    return Verdict("failed", "shape-mismatch", summary, advice, [one.culprit for one in blamed], facts)


def _elements(note: Note) -> int:
    return math.prod((note.wait.shapes or [[]])[0])
