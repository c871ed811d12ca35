"""Deadlines that do not count paused time, and the thread that enforces them."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from ...wire import environment
from .. import process
from ..evidence import notes
from ..support import say, start_thread, survives_errors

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


def is_lengthened(seconds: float) -> bool:
    return _LONG <= seconds < _LONG + _LONGEST_KEPT


def allowance(seconds: float) -> float | None:
    """What the program allows, given its own timeout or a lengthened one. None if we need not watch."""
    own = round(seconds - _LONG, 6) if is_lengthened(seconds) else seconds
    return own if ENFORCED and 0 < own < _LONGEST_KEPT else None


def seconds_of(timeout: object) -> float:
    """torch takes a timedelta or a float. Anything else counts as no timeout, and is left for torch to refuse."""
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    return timeout if isinstance(timeout, float) else 0.0


def lengthen_delta(timeout: Any) -> Any:
    seconds = seconds_of(timeout)
    return timedelta(seconds=lengthen(seconds)) if 0 < seconds < _LONGEST_KEPT else timeout


def own_delta(timeout: Any) -> Any:
    """The program's own timeout, given that or a lengthened one."""
    seconds = seconds_of(timeout)
    return timedelta(seconds=seconds - _LONG) if is_lengthened(seconds) else timeout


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
        # This runs for every send and receive, so it takes no lock and seldom wakes the thread.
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


def ring_aside(ring: Callable[[], object]) -> None:
    """Failing a wait may block, or run the program's callbacks, so the watchdog leaves it to another thread."""
    threading.Thread(target=ring, name="timeout", daemon=True).start()


class Alarm:
    """Calls `ring`, on a thread of its own, when the deadline passes. Either that happens or `cancel` succeeds."""

    __slots__ = ("_deadline", "_ring")

    def __init__(self, deadline: Deadline, ring: Callable[[], object]) -> None:
        self._deadline, self._ring = deadline, ring
        watchdog.add(self, deadline.seconds)

    def __call__(self) -> float | None:
        remaining = self._deadline.remaining()
        if not remaining and self.cancel():
            ring_aside(self._ring)
        return remaining or None

    def cancel(self) -> bool:
        return watchdog.remove(self)


def end_process(what: str, seconds: float, last_rites: Callable[[], object] | None = None) -> None:
    message = f"{what} timed out after {seconds:g} s"
    survives_errors(notes.write_timeout)(message)
    say(f"{message}, not counting pauses. It cannot be interrupted, so this process ends.")
    try:
        if last_rites:
            last_rites()
    finally:
        os._exit(1)


def on_another_thread(
    seconds: float, call: Callable[[], Any], error: Exception, is_excused: Callable[[], bool] = bool
) -> Any:
    """For a wait that can be neither repeated nor interrupted: leave it behind and raise `error`.

    The time starts again whenever `is_excused` says that torch's timer would not be running.
    """
    outcome: list[Any] = []
    finished = threading.Event()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)  # threads that the call starts inherit it
        try:
            outcome[:] = call(), None
        except Exception as failure:
            outcome[:] = None, failure
        finished.set()

    start_thread(run)
    deadline, wait = Deadline(seconds), seconds
    was_excused = True
    while not finished.wait(min(wait, max(seconds / 10, 0.01), 1.0)):
        excused = is_excused()
        if excused or was_excused:  # the timer may have started just before this look
            deadline = Deadline(seconds)
        was_excused, wait = excused, deadline.remaining()
        if not wait:
            raise error
    if outcome[1] is not None:
        raise outcome.pop()
    return outcome.pop(0)
