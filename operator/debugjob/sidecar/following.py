"""Hands a journal to whoever judges it unasked: often at first, ever less often later, and at once if it is urgent."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Callable, Sequence

from ..wire.state import HEARTBEAT_SECONDS
from .journal import Journal

_SHORTEST_GAP, _LONGEST_GAP = 0.5, 15.0
_GAP_SHARE = 0.05  # of the time since the first change
_READINGS = 48
_MOST_FOLLOWERS = 4


async def changes_of(journals: Sequence[Journal]) -> AsyncGenerator[None]:
    changed, seen, seen_urgent, began = asyncio.Event(), 0, 0, 0.0

    async def wait_for_change() -> None:
        await changed.wait()
        changed.clear()

    for journal in journals:
        journal.listeners.add(changed.set)
    try:
        while True:
            while seen == sum(journal.changes for journal in journals):
                await wait_for_change()
            seen = sum(journal.changes for journal in journals)
            seen_urgent = sum(journal.urgent_changes for journal in journals)
            began = began or time.monotonic()
            yield
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_SHORTEST_GAP + _GAP_SHARE * (time.monotonic() - began), _LONGEST_GAP)):
                    while seen_urgent == sum(journal.urgent_changes for journal in journals):
                        await wait_for_change()
    finally:
        for journal in journals:
            journal.listeners.discard(changed.set)


def _without_source(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_source(item) for key, item in value.items() if key != "source"}
    return list(map(_without_source, value)) if isinstance(value, list) else value


class Feed:
    """On the state port, which any pod may reach."""

    def __init__(self, journal: Journal, hold: Callable[[int], None]) -> None:
        self._journal, self._hold = journal, hold
        self._followers: list[asyncio.Task[None]] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_brief: bool) -> None:
        telling = asyncio.create_task(self._tell(writer, 0 if is_brief else _READINGS))
        self._followers.append(telling)
        if len(self._followers) > _MOST_FOLLOWERS:
            self._followers[0].cancel()
        try:
            while not telling.done():
                try:
                    self._hold(int(await asyncio.wait_for(reader.readline(), HEARTBEAT_SECONDS)))
                except TimeoutError:
                    writer.write(b"{}\n")
                except ValueError:  # it has left
                    return
        finally:
            self._followers.remove(telling)
            telling.cancel()

    async def _tell(self, writer: asyncio.StreamWriter, readings: int) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            async with contextlib.aclosing(changes_of([self._journal])) as changes:
                async for _ in changes:
                    trainings = _without_source(self._journal.to_wire(readings))
                    writer.write(json.dumps({"trainings": trainings}, separators=(",", ":")).encode() + b"\n")
                    await asyncio.wait_for(writer.drain(), HEARTBEAT_SECONDS)
