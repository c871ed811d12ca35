"""Tells the client of stops, so that many ranks arriving together make one stop and the focus stays put."""

import asyncio
from collections.abc import Collection

from ..wire.framing import Json
from ..wire.ranks import name_ranks
from .client import Client
from .member import Member
from .threads import Stop, Thread, Threads

_QUIET_SECONDS = 0.15
_LONGEST_SECONDS = 1.0
_OVERDUE_SECONDS = 2.0


class Announcer:
    def __init__(self, client: Client, threads: Threads, members: Collection[Member]) -> None:
        self._client, self._threads, self._members = client, threads, members
        self._loop = asyncio.get_running_loop()
        self._arrivals: dict[Thread, None] = {}
        self._expected: set[Thread] = set()  # told to step or pause, and not there yet
        self._was_expected: set[Thread] = set()
        self._first_arrival = 0.0
        self._timer: asyncio.Handle | None = None
        self._overdue: asyncio.Handle | None = None
        self.focus: Thread | None = None

    def is_unannounced(self, thread: Thread) -> bool:
        return thread in self._arrivals

    def expect(self, focus: Thread, threads: Collection[Thread]) -> None:
        self.focus = focus
        self._expected.update(threads)
        if self._overdue:
            self._overdue.cancel()
        self._overdue = self._loop.call_later(_OVERDUE_SECONDS, self._explain_overdue)

    def forget(self, thread: Thread) -> None:
        self._arrivals.pop(thread, None)
        self._expected.discard(thread)
        self._was_expected.discard(thread)

    def arrived(self, thread: Thread) -> None:
        if not self._arrivals:
            self._first_arrival = self._loop.time()
        self._arrivals[thread] = None
        if thread in self._expected:
            self._expected.discard(thread)
            self._was_expected.add(thread)
        left = self._first_arrival + _LONGEST_SECONDS - self._loop.time()
        if self._timer:
            self._timer.cancel()
        if self._expected:
            self._timer = self._loop.call_later(left, self._announce)
        elif self._was_expected or self._is_everyone_stopped():
            self._announce()
        else:
            self._timer = self._loop.call_later(min(_QUIET_SECONDS, left), self._announce)

    def remind(self, threads: Collection[Thread]) -> None:
        """Give the focus to stops that the client has been told of and not moved."""
        self._arrivals.update(dict.fromkeys(threads))
        self._announce()

    def _is_everyone_stopped(self) -> bool:
        if len(self._threads.stopped) < len(self._members):
            return False
        running = {thread.process for thread in self._threads if thread.role == "main"}
        return not running - {thread.process for thread in self._threads.stopped}

    def _leader(self, arrivals: list[Thread]) -> Thread | None:
        if self.focus in self._arrivals:
            return self.focus
        if self.focus and self.focus.stop:
            return None
        if self.focus in self._expected:  # the user's own thread will lead, unless something else has happened
            arrivals = [thread for thread in arrivals if thread not in self._was_expected]
        return min(arrivals, key=_interest, default=None)

    def _announce(self) -> None:
        arrivals = sorted(self._arrivals, key=lambda thread: thread.order)
        leader = self._leader(arrivals)
        self._arrivals.clear()
        self._was_expected.clear()
        if self._timer:
            self._timer.cancel()
        for thread in arrivals:
            self._threads.show(thread)
        if leader and leader.stop:
            self.focus = leader
            everyone = all(thread.stop for thread in self._threads if thread.is_listed)
            self._client.event("stopped", {**stop_event(leader, leader.stop), "allThreadsStopped": everyone})
            if everyone:
                return
        for thread in arrivals:
            if thread is not leader and thread.stop:
                # For any other reason, nvim-dap resumes a second stopped thread by itself.
                quiet = {"reason": "pause", "description": f"Paused on {thread.stop.reason}", "preserveFocusHint": True}
                self._client.event("stopped", {**stop_event(thread, thread.stop), **quiet, "allThreadsStopped": False})

    def _explain_overdue(self) -> None:
        late = {thread.rank for thread in self._expected}
        paused = {thread.rank for thread in self._threads.stopped} - late
        if late and paused:
            self._client.say(f"still running: {name_ranks(late)}, perhaps waiting for the paused {name_ranks(paused)}")

    def close(self) -> None:
        for timer in filter(None, (self._timer, self._overdue)):
            timer.cancel()


def _interest(thread: Thread) -> tuple[int, bool, tuple[int, bool, int]]:
    """An exception in a worker or handler comes before the main thread's, which may only repeat it."""
    reason = thread.stop.reason if thread.stop else ""
    return {"exception": 0, "pause": 2}.get(reason, 1), reason == "exception" and thread.role == "main", thread.order


def stop_event(thread: Thread, stop: Stop) -> Json:
    return {"reason": stop.reason, "threadId": thread.id, **stop.words}
