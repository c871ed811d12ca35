"""Watches collectives through torch's flight recorder, which costs them nothing and sees those that C++ starts."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import flight, process
from ..flight import Counters, Entry
from .deadlines import Deadline, allowance, watchdog


class Pending(NamedTuple):
    """A collective whose timer would be running."""

    deadline: Deadline
    expire: Callable[[], None]


class Progress:
    """Of one group."""

    def __init__(self, number: int, counters: Counters, now: float) -> None:
        self.number = number
        self.counters = counters
        self.dumped: Counters | None = None
        self.since = now  # from when it has had work and finished none
        self.idle_at = -math.inf  # when it was last seen with nothing to do
        self.passed_by = 0  # how many collectives other groups have started since then, or since the last dump
        self.pending: dict[object, Pending] = {}

    @property
    def is_behind(self) -> bool:
        return self.counters.is_behind

    def update(self, counters: Counters, now: float, started: int) -> None:
        self.passed_by += started - (counters.enqueued - self.counters.enqueued)
        if counters != self.counters and (counters.completed != self.counters.completed or not self.is_behind):
            self.since, self.passed_by = now, 0
        self.counters = counters
        if not self.is_behind:
            self.idle_at = now


class Recorder:
    """gloo and NCCL have one each."""

    source: flight.Recorder

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.groups: dict[int, Progress] = {}
        self._shortest, self._longest = math.inf, 0.0
        self._dumped_at = time.monotonic()

    def expect(self, seconds: float) -> None:
        """Some collective may have this timeout."""
        self._longest = max(self._longest, seconds)
        if allowance(seconds) and seconds < self._shortest:
            self._shortest = seconds
            watchdog.add(self._check, 0.0)

    def _check(self) -> float:
        with process.current.borrowing:
            self._note_progress()
            left = {pending: pending.deadline.remaining() for pending in self._pending()}
            overdue = [pending for pending in left if not left[pending]]
            if overdue or self._is_worth_a_dump():
                self._refresh()
                self._expire([pending for pending in self._pending() if pending in overdue])
        return min([*filter(None, left.values()), max(self._shortest / 8, 0.05), 1.0])

    def _note_progress(self) -> None:
        latest, now = self.source.counters(), time.monotonic()
        started = sum(counters.enqueued for counters in latest.values())
        started -= sum(group.counters.enqueued for group in self.groups.values())
        for number, counters in latest.items():
            if number in self.groups:
                self.groups[number].update(counters, now, started)
            else:
                self.groups[number] = Progress(number, counters, now)

    def _is_worth_a_dump(self) -> bool:
        now, patience = time.monotonic(), self._shortest / 2
        changed = [group for group in self.groups.values() if group.counters != group.dumped]
        behind = [group for group in changed if group.is_behind]
        if any(group.passed_by > flight.size() / 4 for group in behind):  # before its entries are overwritten
            return True
        if not changed or now - self._dumped_at < patience:
            return False
        return any(now - group.since >= patience for group in behind) or self._needs_a_sweep(now - self._dumped_at)

    def _refresh(self) -> None:
        before = {number: group.counters for number, group in self.groups.items()}
        recorded = self.source.entries()
        self._note_progress()  # later than the entries, so no start is too early
        self._dumped_at = time.monotonic()
        entries: dict[int, list[Entry]] = {}
        for entry in recorded:
            entries.setdefault(entry["pg_id"], []).append(entry)
        for number, counters in before.items():
            group = self.groups[number]
            is_still_waiting = group.pending and group.dumped == group.counters
            if number in entries or not is_still_waiting:
                running = self._running(group, entries.get(number, []))
                group.pending = {key: group.pending.get(key, pending) for key, pending in running}
            group.dumped, group.passed_by = counters, 0

    def _pending(self) -> list[Pending]:
        return [pending for group in self.groups.values() for pending in group.pending.values()]

    def _expire(self, overdue: list[Pending]) -> None:
        for group in self.groups.values():
            group.pending = {key: pending for key, pending in group.pending.items() if pending not in overdue}
        for pending in overdue:
            pending.expire()

    def _needs_a_sweep(self, since_dump: float) -> bool:
        return False

    def _running(self, group: Progress, entries: list[Entry]) -> Iterator[tuple[object, Pending]]:
        raise NotImplementedError
