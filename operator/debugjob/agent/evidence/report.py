"""Watches this process for a moment, and describes it. diagnose/evidence.py reads the result."""

from __future__ import annotations

import linecache
import os
import socket
import sys
import threading
import time
from collections import Counter, defaultdict
from types import FrameType
from typing import Any

from ...wire.sources import is_library
from .. import process
from ..foreign_threads import entries
from ..identity import identity
from ..support import AGENT_DIR, start_thread
from . import activity, waits

Json = dict[str, Any]

_SAMPLE_SECONDS = 0.05  # on average
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_RECENT_COLLECTIVES = 16  # of each group
_MOST_FRAMES = 200
_PROBE_SECONDS = 1.5


class _Watched:
    """One thread over the samples."""

    def __init__(self, ident: int) -> None:
        self.ident, self.counters = ident, activity.thread_counters(ident)
        self.positions: Counter[int] = Counter()
        self.seconds: defaultdict[int, float] = defaultdict(float)  # by position
        self.views: dict[int, Json] = {}
        self.variables, self.has_changed = activity.Variables(), False

    def sample(self, frames: list[FrameType], seconds: float, is_deep: bool) -> None:
        position = activity.position(frames)
        self.positions[position] += 1
        self.seconds[position] += seconds
        if position not in self.views:
            self.views[position] = {
                "frames": _describe(frames),
                **({"wait": waits.classify(frames)} if is_deep else {}),
            }
            self.views[position]["isHandler"] = any(frame.f_code.co_name == "_run_function" for frame in frames)
        self.has_changed |= is_deep and self.variables.have_changed(frames)

    def _usual_view(self) -> Json:
        """By time, since a call that holds the GIL is seldom sampled; and by the user's line, whatever that calls."""
        lines = {position: _users_line(view["frames"]) for position, view in self.views.items()}
        by_line: defaultdict[object, float] = defaultdict(float)
        for position, line in lines.items():
            by_line[line] += self.seconds[position]
        return self.views[max(lines, key=lambda position: (by_line[lines[position]], self.seconds[position]))]

    def describe(self, samples: int) -> Json:
        thread = threading._active.get(self.ident)  # type: ignore[attr-defined]
        cpu, io, wakeups = (
            max(now - then, 0) for then, now in zip(self.counters, activity.thread_counters(self.ident))
        )
        view = self._usual_view()
        is_foreign = thread is None or isinstance(thread, threading._DummyThread)
        name = ("RPC handler" if view["isHandler"] else "native thread") if is_foreign else thread.name
        talking = ("collective", "send", "recv", "rpc", "future")
        waiting = sum(n for at, n in self.positions.items() if self.views[at].get("wait", {}).get("kind") in talking)
        return {
            **view,
            "ident": self.ident,
            "name": name,
            "isMain": thread is threading.main_thread(),
            "isDaemon": not is_foreign and thread.daemon,
            "cpuSeconds": cpu,
            "ioBytes": io,
            "wakeups": wakeups,
            "positions": len(self.positions),
            "hasChanged": self.has_changed or sum(self.positions.values()) < samples,
            "waitingShare": waiting / samples,
        }


def _describe(frames: list[FrameType]) -> list[Json]:
    places = [(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name) for frame in frames]
    return [
        {"file": file, "line": line, "function": name, "source": "" if is_library(file) else source_line(file, line)}
        for file, line, name in places
        if not file.startswith(AGENT_DIR) and "/pydevd/" not in file and not file.startswith("_pydevd")
    ][-_MOST_FRAMES:]


def _users_line(frames: list[Json]) -> tuple[str, int] | None:
    return next(((frame["file"], frame["line"]) for frame in reversed(frames) if not is_library(frame["file"])), None)


def source_line(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()[:200]


def _sample(watched: dict[int, _Watched], seconds: float, is_deep: bool) -> None:
    for ident, frames in activity.frames_by_thread().items():
        watched[ident] = watched.get(ident) or _Watched(ident)
        watched[ident].sample(frames, seconds, is_deep)


def _gap_after(samples: int) -> float:
    """Uneven, since even gaps fall in step with a loop of a round period and miss the same part of it every time."""
    return float(_SAMPLE_SECONDS * (0.5 + samples * _GOLDEN_RATIO % 1))


def report(seconds: float) -> Json:
    """With no time to watch, only the stacks."""
    agent = process.current
    watched: dict[int, _Watched] = {}
    probe: Json = {}
    began, samples, pending = time.monotonic(), 0, 0
    started, calls = activity.collective_progress()[0] if seconds else 0, entries[0]
    sampled_at = began
    while not samples or time.monotonic() - began < seconds:
        time.sleep(_gap_after(samples) if samples else 0)
        with agent.borrowing:
            before, sampled_at = sampled_at, time.monotonic()
            _sample(watched, sampled_at - before, is_deep=bool(seconds))
        pending += bool(seconds) and activity.collective_progress()[1]
        samples += 1
        if samples == 1:
            _probe_the_master(
                [view.get("wait", {}) for thread in watched.values() for view in thread.views.values()], probe
            )
    facts = {"ppid": os.getppid(), "label": agent.label, "threads": [t.describe(samples) for t in watched.values()]}
    with agent.borrowing:
        facts.update(_place_in_the_job())
    if seconds:
        facts.update(
            seconds=time.monotonic() - began,
            newCollectives=activity.collective_progress()[0] - started,
            newCalls=entries[0] - calls,
            waitingShare=pending / samples,
            collectives=_recent_collectives(),
            notes=agent.notes,
            masterAnswer=probe.get("answer"),
            ownAddressIsLoopback=probe.get("isLoopback", False),
        )
    return facts


def _place_in_the_job() -> Json:
    try:
        me = identity()
    except ValueError:
        return {}
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    names = dict(world.pg_names) if world else {}
    groups = {name: sorted(world.pg_group_ranks.get(group, ())) for group, name in names.items()} if world else {}
    # A group of everyone is left empty: listing it on every rank would grow with the square of the job.
    groups = {name: ranks if len(ranks) < me.world_size else [] for name, ranks in groups.items()}
    has_rpc = bool(getattr(sys.modules.get("torch.distributed.rpc.api"), "_ALL_WORKER_NAMES", None))
    return {"rank": me.rank, "worldSize": me.world_size if groups or has_rpc else None, "groups": groups}


def _recent_collectives() -> list[Json]:
    now = time.time_ns()
    by_group: dict[str, list[Json]] = {}
    for dump in activity.read_recorders(includeCollectives=True, onlyActive=False):
        for entry in dump.get("entries", ()):
            if not entry.get("is_p2p"):
                by_group.setdefault(entry["process_group"][0], []).append(entry)
    return [
        {
            "group": group,
            "sequence": entry["collective_seq_id"],
            "op": entry["profiling_name"].partition(":")[2],
            "shapes": entry["input_sizes"][:4],
            "isDone": entry["retired"],
            "at": entry["time_created_ns"] / 1e9,
            "age": (now - entry["time_created_ns"]) / 1e9,
        }
        for group, recorded in by_group.items()
        for first in [next((index for index, entry in enumerate(recorded) if not entry["retired"]), len(recorded))]
        for entry in recorded[max(first - _RECENT_COLLECTIVES, 0) : first + 4]
    ]


def _probe_the_master(seen: list[Json], result: Json) -> None:
    """Try the address that a rendezvous is trying, on a thread that a slow lookup may outlive us on."""
    wait = next((wait for wait in seen if wait.get("kind") == "rendezvous" and wait.get("host")), None)

    def probe(host: str, port: int) -> None:
        try:
            socket.getaddrinfo(host, port)
            result["answer"] = "silent"
            socket.create_connection((host, port), _PROBE_SECONDS).close()
            result["answer"] = "open"
            result["isLoopback"] = socket.gethostbyname(socket.gethostname()).startswith("127.")
        except ConnectionRefusedError:
            result["answer"] = "refused"
        except (OSError, UnicodeError):
            pass

    if wait:
        result["answer"] = "unresolved"
        start_thread(lambda: probe(wait["host"], wait["port"]))
