"""The state port, and how sidecars learn of each other's pauses through it.

Nothing is sent until one of the program's deadlines has passed. A sidecar then asks the first pod that still runs,
which asks all the others. So a job's traffic grows with its pods, not with their square.
"""

import asyncio
import contextlib
import logging
import math
import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..wire.state import FOLLOW_BRIEFLY, FOLLOW_TRAINING, HEARTBEAT_SECONDS, WHOLE_JOB, StateReport
from .following import Feed
from .pauses import merged
from .state import PAUSING, DebugState

_log = logging.getLogger(__name__)

_FRESH_SECONDS = 0.1
_ASK_SECONDS = 2.0
_SWEEP_SECONDS = 8.0
_ANSWER_SECONDS = 13.0  # less than an agent waits for its answer
_MOST_AT_ONCE = 256
_MOST_CALLERS = 1200  # all pods of the largest job may ask the first at once
_READ_BYTES = 2048  # a caller has little to say
_PODS_A_SECOND = 250  # that may ask again about a pause that goes on


@dataclass(frozen=True)
class _Heard:
    report: StateReport
    at: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.at

    def aged(self) -> StateReport:
        """A pause is taken to go on only while its rank still answers."""
        age = self.age
        is_live = age < _SWEEP_SECONDS + _ASK_SECONDS and self.report.state in PAUSING
        pauses = []
        for began, ended in self.report.pauses:
            pauses.append((began + age, 0.0 if is_live and not ended else ended + age))
        return StateReport(self.report.state if is_live else "Detached", tuple(pauses))


class StatePort:
    def __init__(self, own: DebugState, hosts: Sequence[str], index: int, port: int, port_step: int = 0) -> None:
        """`port` is the first pod's. Pods that may share a node's network have a `port_step` of 1."""
        self._own, self._hosts, self._index, self._port, self._port_step = own, hosts, index, port, port_step
        self._callers: dict[asyncio.StreamWriter, str] = {}  # their addresses, oldest first
        self._callers_at: Counter[str] = Counter()
        self._by_pod: dict[int, _Heard] = {}
        self._sweeping, self._asking = asyncio.Lock(), asyncio.Lock()
        self._swept_at = -math.inf
        self._merged = _Heard(StateReport("Detached"), -math.inf)
        self._told = _Heard(StateReport("Detached"), -math.inf)  # by the pod that gathers
        self._gatherer = 0
        self.feed: Feed | None = None

    def _port_of(self, pod: int) -> int:
        return self._port + self._port_step * pod

    async def listen(self, address: str) -> asyncio.Server:
        listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _READ_BYTES)  # which its connections inherit
        listener.bind((address, self._port_of(self._index)))
        return await asyncio.start_server(self._serve_within_limit, sock=listener, backlog=1024, limit=_READ_BYTES)

    async def _serve_within_limit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Whoever holds the most connections loses one, so that no pod can shut the operator out."""
        address = (writer.get_extra_info("peername") or ("",))[0]
        self._callers[writer] = address
        self._callers_at[address] += 1
        if len(self._callers) > _MOST_CALLERS:
            busiest = self._callers_at.most_common(1)[0][0]
            newest = next(caller for caller in reversed(self._callers) if self._callers[caller] == busiest)
            self._forget(newest)
            newest.transport.abort()
        try:
            if writer in self._callers:
                await self.serve(reader, writer)
        finally:
            self._forget(writer)

    def _forget(self, writer: asyncio.StreamWriter) -> None:
        if (address := self._callers.pop(writer, None)) is not None:
            self._callers_at[address] -= 1
            if not self._callers_at[address]:
                del self._callers_at[address]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        changed = asyncio.Event()
        request = asyncio.gather(reader.read(1), return_exceptions=True)
        request.add_done_callback(lambda _: changed.set())
        self._own.listeners.add(changed.set)
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                while True:
                    changed.clear()
                    await _send(writer, self._own.report())
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), HEARTBEAT_SECONDS)
                    if request.done():
                        break
                    await asyncio.sleep(_FRESH_SECONDS)
                wish = request.result()[0]
                if wish == WHOLE_JOB:
                    await _send(writer, merged([self._own.report(), await self._gather()]))
                elif wish in (FOLLOW_TRAINING, FOLLOW_BRIEFLY) and self.feed:
                    await self.feed.serve(reader, writer, is_brief=wish == FOLLOW_BRIEFLY)
        finally:
            self._own.listeners.discard(changed.set)
            request.cancel()
            if writer.transport.get_write_buffer_size():  # it does not read
                writer.transport.abort()

    # As the pod that gathers

    async def _gather(self) -> StateReport:
        async with self._sweeping:
            if time.monotonic() - self._swept_at > self._fresh_for(self._merged):
                pods = (pod for pod in range(len(self._hosts)) if pod != self._index)
                fetchers = [self._fetch(pods) for _ in range(min(_MOST_AT_ONCE, len(self._hosts)))]
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*fetchers), _SWEEP_SECONDS)
                self._swept_at = time.monotonic()
                self._merged = _Heard(merged([heard.aged() for heard in self._by_pod.values()]), self._swept_at)
        return self._merged.aged()

    def _fresh_for(self, heard: _Heard) -> float:
        """News of a pause may be old, since it only puts a timeout off."""
        if heard.report.state in PAUSING:
            return max(_FRESH_SECONDS, len(self._hosts) / _PODS_A_SECOND)
        return _FRESH_SECONDS

    async def _fetch(self, pods: Iterator[int]) -> None:
        for pod in pods:
            try:
                async with asyncio.timeout(_ASK_SECONDS):
                    reader, writer = await asyncio.open_connection(self._hosts[pod], self._port_of(pod))
                    with contextlib.closing(writer):
                        self._by_pod[pod] = _Heard(StateReport.decode(await reader.readline()), time.monotonic())
            except (OSError, ValueError) as error:
                _log.debug("pod %d did not tell its pauses: %r", pod, error)

    # As any pod

    async def others(self) -> list[StateReport]:
        async with self._asking:
            if self._told.age > self._fresh_for(self._told):
                with contextlib.suppress(TimeoutError):
                    self._told = _Heard(await asyncio.wait_for(self._ask_in_turn(), _ANSWER_SECONDS), time.monotonic())
        return [self._told.aged()] if self._told.report.pauses else []

    async def _ask_in_turn(self) -> StateReport:
        """A pod that has not started yet may be the first later on, so a success is remembered, and no failure."""
        for pod in dict.fromkeys([self._gatherer, *range(self._index)]):
            if pod == self._index:
                continue
            try:
                report = await self._ask(pod)
            except (OSError, ValueError) as error:
                _log.debug("pod %d did not tell the job's pauses: %r", pod, error)
            else:
                self._gatherer = pod
                return report
        return await self._gather()

    async def _ask(self, pod: int) -> StateReport:
        reader, writer = await asyncio.wait_for(
            asyncio.open_connection(self._hosts[pod], self._port_of(pod)), _ASK_SECONDS
        )
        with contextlib.closing(writer):
            writer.write(WHOLE_JOB)
            report = StateReport.decode(await asyncio.wait_for(reader.readline(), _ASK_SECONDS))
            while not report.is_whole_job:
                report = StateReport.decode(await reader.readline())
            return report


async def _send(writer: asyncio.StreamWriter, report: StateReport) -> None:
    writer.write(report.encode())
    await asyncio.wait_for(writer.drain(), HEARTBEAT_SECONDS)
