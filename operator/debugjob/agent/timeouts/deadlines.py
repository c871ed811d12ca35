"""Deadlines that do not count paused time, and the thread that enforces them."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from ...wire import environment
from .. import process
from ..support import say, start_thread

# A lengthened timeout is this plus the program's own, so any object that holds one tells us both.
# It must stay under 2**31 ms, and is odd enough that no program picks it.
_LONG = timedelta(days=7, hours=1).total_seconds()
_LONGEST_KEPT = timedelta(hours=20).total_seconds()  # no pause matters against more than this
_RECHECK_WHILE_PAUSED = 0.1

ENFORCED = process.current.settings[environment.TIMEOUTS] == "Auto"


def lengthen(seconds: float) -> float:
    if seconds < 0 or seconds >= _LONGEST_KEPT:
        return seconds
    return _LONG + seconds


def lengthen_delta(timeout: Any) -> Any:
    return timedelta(seconds=lengthen(timeout.total_seconds())) if isinstance(timeout, timedelta) else timeout


def allowance(seconds: float) -> float | None:
    """What the program allows, given its own timeout or a lengthened one. None if we need not watch."""
    own = seconds - _LONG if _LONG <= seconds < _LONG + _LONGEST_KEPT else seconds
    return own if ENFORCED and 0 < own < _LONGEST_KEPT else None


class Deadline:
    __slots__ = ("began", "seconds")

    def __init__(self, seconds: float, began: float | None = None) -> None:
        self.seconds = seconds
        self.began = time.monotonic() if began is None else began

    def remaining(self) -> float:
        """How long to wait before asking again; 0 once it has passed."""
        now = time.monotonic()
        left = self.began + self.seconds - now
        if left > 0:
            return left
        left += process.current.paused_since(self.began)
        return max(left, _RECHECK_WHILE_PAUSED) if left > 0 else 0.0


def retrying(seconds: float, attempt: Callable[[float], Any], clue: str) -> Any:
    """For a wait that may be repeated: torch's own error stands once the deadline has really passed."""
    deadline, wait = Deadline(seconds), seconds
    while True:
        try:
            return attempt(wait)
        except RuntimeError as error:
            if clue not in str(error).lower() or time.monotonic() - deadline.began < seconds * 0.9:
                raise  # some other failure
            wait = deadline.remaining()
            if not wait:
                raise
            wait = max(wait, 0.002)  # torch counts whole milliseconds, and takes 0 for no timeout


class _Watchdog:
    """Calls each check when it is due. A check returns the seconds until its next call, or None."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._due: dict[Callable[[], float | None], list[float]] = {}
        self._next = math.inf
        self._changed = threading.Event()
        self._unstarted = threading.Lock()

    def add(self, check: Callable[[], float | None], seconds: float) -> None:
        # This runs for every RPC, so it takes no lock and seldom wakes the thread.
        due = time.monotonic() + seconds
        self._due[check] = [due]
        if due < self._next:
            self._changed.set()
            if self._unstarted.acquire(blocking=False):
                start_thread(self._run)

    def remove(self, check: Callable[[], float | None]) -> bool:
        return self._due.pop(check, None) is not None

    def has_alarms(self) -> bool:
        return any(isinstance(check, Alarm) for check in self._due.copy())

    def _run(self) -> None:
        while True:
            self._changed.clear()
            self._next = math.inf
            self._next = soonest = min(map(self._check_if_due, self._due.copy().items()), default=math.inf)
            self._changed.wait(max(soonest - time.monotonic(), 0) if soonest < math.inf else None)

    def _check_if_due(self, entry: tuple[Callable[[], float | None], list[float]]) -> float:
        check, due = entry
        if due[0] <= time.monotonic():
            try:
                seconds = check()
            except Exception as error:
                say(f"cannot enforce one of torch's timeouts: {error!r}")
                seconds = None
            due[0] = math.inf if seconds is None else time.monotonic() + seconds
            if seconds is None:
                self.remove(check)
        return due[0]


watchdog = _Watchdog()
os.register_at_fork(after_in_child=watchdog.reset)


class Alarm:
    """Calls `ring`, on a thread of its own, when the deadline passes. Either that happens or `cancel` succeeds."""

    __slots__ = ("_deadline", "_ring")

    def __init__(self, seconds: float, ring: Callable[[], object]) -> None:
        self._deadline, self._ring = Deadline(seconds), ring
        watchdog.add(self, seconds)

    def __call__(self) -> float | None:
        remaining = self._deadline.remaining()
        if not remaining and self.cancel():
            threading.Thread(target=self._ring, name="timeout", daemon=True).start()
        return remaining or None

    def cancel(self) -> bool:
        return watchdog.remove(self)


def end_process(what: str, seconds: float) -> None:
    message = f"{what} timed out after {seconds:g} s"
    process.current.write_note(error=message, lostPeer=False)
    say(f"{message}, not counting pauses. It cannot be interrupted, so this process ends.")
    os._exit(1)


@contextlib.contextmanager
def or_end_process(what: str, timeout: float) -> Iterator[None]:
    seconds = allowance(timeout)
    alarm = Alarm(seconds, lambda: end_process(what, seconds)) if seconds else None
    try:
        yield
    finally:
        if alarm:
            alarm.cancel()


def on_another_thread(seconds: float, call: Callable[[], Any], error: Exception) -> Any:
    """For a wait that can be neither repeated nor interrupted: leave it behind and raise `error`."""
    outcome: list[Any] = []
    finished = threading.Event()

    def run() -> None:
        try:
            outcome[:] = call(), None
        except Exception as failure:
            outcome[:] = None, failure
        finished.set()

    start_thread(run)
    deadline, wait = Deadline(seconds), seconds
    while not finished.wait(wait):
        wait = deadline.remaining()
        if not wait:
            raise error
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
