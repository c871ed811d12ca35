"""Carries facts to the sidecar, and turns off a probe that fails."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ...wire.records import Frame, Gap, Record, Source, to_wire
from .. import process
from ..evidence import excerpts, frames
from ..identity import identity
from ..listing_frames import stack_of
from ..support import log_error, start_thread

_GAP_SECONDS = 0.5  # between deliveries, each of which takes the GIL from the program
_EXIT_SECONDS = 1.0
_MOST_WAITING = 2048


class _Courier:
    """Has a thread of its own, since a frozen sidecar would block the sender."""

    def __init__(self) -> None:
        self._rank = identity().rank  # torch forgets it when its group is destroyed
        self._waiting: deque[Record] = deque(maxlen=_MOST_WAITING)
        self._has_facts, self._is_urgent, self._is_idle = threading.Event(), threading.Event(), threading.Event()
        start_thread(self._run)
        atexit.register(self._finish)
        if util := sys.modules.get("multiprocessing.util"):  # its children skip atexit
            util.Finalize(None, self._finish, exitpriority=0)

    def take(self, fact: Record, at_once: bool) -> None:
        self._waiting.append(fact)
        if not self._has_facts.is_set():
            self._has_facts.set()
        if at_once:
            self._is_urgent.set()

    def _run(self) -> None:
        while self._has_facts.wait():
            self._is_urgent.wait(_GAP_SECONDS)
            self._has_facts.clear()
            self._is_urgent.clear()
            if facts := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                entries = [[type(fact).__name__, to_wire(fact)] for fact in facts]
                process.current.link.send("facts", rank=self._rank, facts=entries)
            if not self._waiting:
                self._is_idle.set()

    def _finish(self) -> None:
        if self in _couriers:  # and not a forked child's copy
            self._is_idle.clear()
            self._is_urgent.set()
            self._has_facts.set()
            self._is_idle.wait(_EXIT_SECONDS)


_couriers: list[_Courier] = []  # this process's, once it has had a fact
failed: set[str] = set()
os.register_at_fork(after_in_child=_couriers.clear)


def write(fact: Record, at_once: bool = False) -> None:
    if not _couriers:
        _couriers.append(_Courier())
    _couriers[0].take(fact, at_once)


def turn_off(name: str, reason: str) -> None:
    if name not in failed:
        failed.add(name)
        write(Gap(Source.TRAINING, f"the probe of {name} is off: {reason}"), at_once=True)


def probe(name: str) -> Callable[[Callable[..., object]], Callable[..., None]]:
    """`name` is what it watches. The functions that share one are turned off together."""

    def guard(function: Callable[..., object]) -> Callable[..., None]:
        @functools.wraps(function)
        def guarded(*arguments: Any) -> None:
            if name in failed:
                return
            try:
                function(*arguments)
            except Exception as error:
                log_error(f"the probe of {name}")
                turn_off(name, f"it failed with {type(error).__name__}")

        return guarded

    return guard


def users_line() -> Frame | None:
    frame = frames.innermost_of_users(stack_of(sys._getframe(1)))
    return excerpts.tell(frames.record_of(frame.f_code.co_filename, frame.f_lineno or 0)) if frame else None
