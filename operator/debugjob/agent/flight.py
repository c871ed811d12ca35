"""torch's flight recorders, one for gloo and one for NCCL. A full dump holds the GIL for 100 ms; counters are cheap."""

from __future__ import annotations

import json
import os
import pickle
import sys
from typing import Any, NamedTuple

Entry = dict[str, Any]

_SMALLEST_USEFUL = 100  # entries
_NATIVE_FRAMES = ("TORCH_FR_CPP_STACK", "TORCH_NCCL_TRACE_CPP_STACK")


class Counters(NamedTuple):
    """Of one group. Its collectives are getting on for as long as these change."""

    enqueued: int
    completed: int

    @property
    def is_behind(self) -> bool:
        return self.enqueued != self.completed


def _native() -> Any:
    return sys.modules.get("torch._C._distributed_c10d")


def world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def uses_nccl() -> bool:
    return bool(world()) and any("nccl" in backends for backends in list(world().pg_backend_config.values()))


def size() -> int:
    entries = os.environ.get("TORCH_FR_BUFFER_SIZE", os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE", ""))
    return int(entries) if entries.isdecimal() else 0


def records_starts() -> bool:
    """Whether NCCL's recorder tells a collective that runs from one that is queued."""
    return "1" in (os.environ.get("TORCH_NCCL_ENABLE_TIMING"), os.environ.get("TORCH_NCCL_DESYNC_DEBUG"))


class Recorder(NamedTuple):
    backend: str
    function: str

    @property
    def exists(self) -> bool:
        return bool(world()) and hasattr(_native(), f"{self.function}_json")

    def obstacle(self) -> str:
        """Why it cannot be relied on."""
        if not hasattr(_native(), f"{self.function}_json"):
            return "this version of torch has no flight recorder for them"
        return f"torch's flight recorder is set to {size()} entries" if size() < _SMALLEST_USEFUL else ""

    def _dump(self, **options: bool) -> dict[str, Any]:
        return dict(json.loads(getattr(_native(), f"{self.function}_json")(**options))) if self.exists else {}

    def entries(self) -> list[Entry]:
        return list(self._dump(includeCollectives=True, onlyActive=False).get("entries", ()))

    def statuses(self) -> dict[int, dict[str, int]]:
        groups = self._dump(includeCollectives=False).get("pg_status", {})
        return {int(number): {key: int(text) for key, text in group.items()} for number, group in groups.items()}

    def counters(self) -> dict[int, Counters]:
        return {number: _counters(status) for number, status in self.statuses().items()}

    def stacks(self) -> dict[int, list[dict[str, Any]]] | None:
        """Of each entry's call, innermost frame first, by record_id. Only the pickled dump has them."""
        dump = getattr(_native(), self.function, None)
        if dump is None or not _reads_stacks_harmlessly():
            return None
        entries = pickle.loads(dump()).get("entries", ())
        return {entry["record_id"]: entry.get("frames", []) for entry in entries}


GLOO, NCCL = Recorder("gloo", "_dump_fr_trace"), Recorder("nccl", "_dump_nccl_trace")
RECORDERS = (GLOO, NCCL)


def _reads_stacks_harmlessly() -> bool:
    """To name frames, torch imports its compiler, unless an optimizer has; for C++ frames it runs addr2line."""
    has_native_frames = any(os.environ.get(name, "0") != "0" for name in _NATIVE_FRAMES)
    return "_inductor" in vars(sys.modules["torch"]) and not has_native_frames


def _counters(status: dict[str, int]) -> Counters:
    return Counters(status["last_enqueued_collective"], status["last_completed_collective"])


class Traffic(NamedTuple):
    """All groups at one moment."""

    counters: tuple[Counters, ...]
    awaits_peers: bool
    is_on_gpu: bool  # an NCCL operation is unfinished

    @property
    def enqueued(self) -> int:
        return sum(max(group.enqueued, 0) for group in self.counters)


def traffic() -> Traffic:
    on_cpu, on_gpu = GLOO.counters().values(), NCCL.statuses().values()
    unfinished = [status for status in on_gpu if _counters(status).is_behind]
    awaits_peers = any(group.is_behind for group in on_cpu) or any(map(_has_started, unfinished))
    return Traffic((*on_cpu, *map(_counters, on_gpu)), awaits_peers, bool(unfinished))


def _has_started(status: dict[str, int]) -> bool:
    if not records_starts():
        return True
    started, counters = status.get("last_started_collective", -1), _counters(status)
    return started > counters.completed or started == counters.enqueued
