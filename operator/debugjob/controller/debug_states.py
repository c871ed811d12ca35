"""Follows the state port of each running pod."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from ..api.names import STATE_PORT
from ..wire.state import HEARTBEAT_SECONDS, StateReport

_LONGEST_RETRY = 30.0
_SHORTEST_GAP = 0.1  # a pod cannot keep the operator busy


class DebugStates:
    """The debug states of one job's pods, by pod UID. A pod that cannot be reached has none."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.states: dict[str, str] = {}
        self.stalled: set[str] = set()
        self._on_change = on_change
        self._followers: dict[str, asyncio.Task[None]] = {}

    def follow(self, addresses: Mapping[str, str]) -> None:
        for uid in self._followers.keys() - addresses.keys():
            self._followers.pop(uid).cancel()
            self.states.pop(uid, None)
            self.stalled.discard(uid)
        for uid in addresses.keys() - self._followers.keys():
            self._followers[uid] = asyncio.create_task(self._follow(uid, addresses[uid]))

    async def _follow(self, uid: str, ip: str) -> None:
        retry = 0.25
        while True:
            with contextlib.suppress(OSError, ValueError):
                reader, writer = await asyncio.wait_for(asyncio.open_connection(ip, STATE_PORT), 5)
                with contextlib.closing(writer):
                    while True:
                        report = StateReport.decode(await asyncio.wait_for(reader.readline(), 2 * HEARTBEAT_SECONDS))
                        retry = 0.25
                        if (self.states.get(uid), uid in self.stalled) != (report.state, report.is_stalled):
                            self.states[uid] = report.state
                            (self.stalled.add if report.is_stalled else self.stalled.discard)(uid)
                            self._on_change()
                        await asyncio.sleep(_SHORTEST_GAP)
            self.stalled.discard(uid)
            if self.states.pop(uid, None):
                self._on_change()
            await asyncio.sleep(retry)
            retry = min(2 * retry, _LONGEST_RETRY)
