"""A rank's debug state over time, and how long any rank of the job has been paused."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from ..wire.state import HEARTBEAT_SECONDS, MAX_PAUSES, StateReport

PAUSING = ("Waiting", "Paused", "Holding")
Peers = Callable[[], Awaitable[list[StateReport]]]

_MERGE_GAP = 0.25  # a run of quick steps is one pause
_FRESH_SECONDS = 0.1
_ASK_SECONDS = 2.0
_ALL_ASKS_SECONDS = 8.0  # less than an agent waits for its answer
_MOST_AT_ONCE = 64


class History:
    def __init__(self) -> None:
        self.state = "Detached"
        self.is_stalled = False
        self.listeners: set[Callable[[], None]] = set()
        self._pauses: deque[list[float]] = deque(maxlen=MAX_PAUSES)

    def enter(self, state: str) -> None:
        if state == self.state:
            return
        now = time.monotonic()
        if self.state in PAUSING:
            self._pauses[-1][1] = now
        elif state in PAUSING and not (self._pauses and now - self._pauses[-1][1] < _MERGE_GAP):
            self._pauses.append([now, now])
        self.state = state
        self.is_stalled &= state not in PAUSING
        self._tell_listeners()

    def set_stalled(self, is_stalled: bool) -> None:
        if is_stalled != self.is_stalled:
            self.is_stalled = is_stalled
            self._tell_listeners()

    def _tell_listeners(self) -> None:
        for listener in list(self.listeners):
            listener()

    def report(self) -> StateReport:
        now = time.monotonic()
        if self.state in PAUSING:
            self._pauses[-1][1] = now
        pauses = tuple((round(now - began, 3), round(now - ended, 3)) for began, ended in self._pauses)
        return StateReport(self.state, pauses, self.is_stalled)

    async def publish(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves the state port. Whatever the caller sends only ends the connection."""
        changed = asyncio.Event()
        hung_up = asyncio.gather(reader.read(1), return_exceptions=True)
        hung_up.add_done_callback(lambda _: changed.set())
        self.listeners.add(changed.set)
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                while True:
                    changed.clear()
                    writer.write(self.report().encode())
                    await asyncio.wait_for(writer.drain(), HEARTBEAT_SECONDS)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), HEARTBEAT_SECONDS)
                    if hung_up.done():
                        return
                    await asyncio.sleep(_FRESH_SECONDS)
        finally:
            self.listeners.discard(changed.set)
            hung_up.cancel()


def paused_within(seconds: float, reports: Iterable[StateReport]) -> float:
    """For how many of the last `seconds` at least one of the ranks was paused."""
    total, covered_until = 0.0, seconds
    for began, ended in sorted((pause for report in reports for pause in report.pauses), reverse=True):
        began, ended = min(began, covered_until), max(ended, 0.0)
        if began > ended:
            total, covered_until = total + began - ended, ended
    return total


class StatePorts:
    """The other ranks' reports, fetched only when one of the program's deadlines has passed."""

    def __init__(self, hosts: list[str], port: int) -> None:
        self._hosts, self._port = hosts, port
        self._known: dict[str, tuple[float, StateReport]] = {}
        self._fetching = asyncio.Lock()
        self._fetched_at = float("-inf")

    async def __call__(self) -> list[StateReport]:
        async with self._fetching:
            if time.monotonic() - self._fetched_at > _FRESH_SECONDS:
                hosts = iter(self._hosts)
                fetchers = (self._fetch(hosts) for _ in range(min(_MOST_AT_ONCE, len(self._hosts))))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*fetchers), _ALL_ASKS_SECONDS)
                self._fetched_at = time.monotonic()
        return [_aged(report, time.monotonic() - at) for at, report in self._known.values()]

    async def _fetch(self, hosts: Iterable[str]) -> None:
        for host in hosts:
            with contextlib.suppress(OSError, ValueError):
                async with asyncio.timeout(_ASK_SECONDS):
                    reader, writer = await asyncio.open_connection(host, self._port)
                    with contextlib.closing(writer):
                        self._known[host] = (time.monotonic(), StateReport.decode(await reader.readline()))


def _aged(report: StateReport, age: float) -> StateReport:
    """A pause is taken to go on only while its rank still answers."""
    is_live = age < _ALL_ASKS_SECONDS + _ASK_SECONDS and report.state in PAUSING
    pauses = tuple((began + age, 0.0 if is_live and not ended else ended + age) for began, ended in report.pauses)
    return StateReport(report.state if is_live else "Detached", pauses)
