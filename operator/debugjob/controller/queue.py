"""Runs one pass per key at a time, however often it is asked for."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from ..tasks import Tasks

Key = TypeVar("Key", bound=Hashable)
log = logging.getLogger(__name__)

_MOST_AT_ONCE = 16
_SHORTEST_REST = 0.05
_LONGEST_REST = 1.0
_LONGEST_BACKOFF = 30.0


class WorkQueue(Generic[Key]):
    """`work` returns the seconds until it wants to run again unasked, or None to forget the key."""

    def __init__(self, work: Callable[[Key], Awaitable[float | None]]) -> None:
        self._work = work
        self._asked: dict[Key, asyncio.Event] = {}
        self._tasks = Tasks()
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)

    def __len__(self) -> int:
        return len(self._asked)

    def add(self, key: Key) -> None:
        if key not in self._asked:
            self._asked[key] = asyncio.Event()
            self._tasks.spawn(self._serve(key))
        self._asked[key].set()

    def add_all(self) -> None:
        for asked in self._asked.values():
            asked.set()

    async def close(self) -> None:
        await asyncio.gather(*self._tasks.cancel(), return_exceptions=True)

    async def _serve(self, key: Key) -> None:
        asked, clock = self._asked[key], asyncio.get_running_loop().time
        failures = 0
        while True:
            async with self._slots:
                asked.clear()
                began = clock()
                try:
                    delay = await self._work(key)
                    failures = 0
                except Exception as error:  # one bad job must not stop the others
                    failures += 1
                    delay = min(0.1 * 2 ** min(failures, 10), _LONGEST_BACKOFF)
                    log.warning("%s: %r; trying again in %.1f s", key, error, delay, exc_info=failures == 5)
            if delay is None and not asked.is_set():
                del self._asked[key]
                return
            # Resting as long as the pass took folds a large job's flood of changes into few status writes.
            await asyncio.sleep(min(max(clock() - began, _SHORTEST_REST), _LONGEST_REST))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asked.wait(), delay)
