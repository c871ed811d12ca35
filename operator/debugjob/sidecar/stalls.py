"""Asks the rank's processes now and then whether they have moved."""

import asyncio
import time
from collections.abc import Collection

from .pauses import PAUSING, History
from .processes import Process

_PULSES = 6  # in one stall period


async def watch_for_stalls(processes: Collection[Process], history: History, seconds: float) -> None:
    moved_at, asked = time.monotonic(), dict[Process, asyncio.Future[object]]()
    while True:
        await asyncio.sleep(seconds / _PULSES)
        programs = [process for process in processes if process.kind != "launcher"] or list(processes)
        # A process that holds the GIL is asked only once, until it answers.
        asked = {p: asked[p] if p in asked and not asked[p].done() else p.ask("pulse") for p in programs}
        if asked:
            await asyncio.wait(asked.values(), timeout=min(seconds / _PULSES, 1))
        if not asked or history.state in PAUSING or any(answer.done() and answer.result() for answer in asked.values()):
            moved_at = time.monotonic()
        history.set_stalled(time.monotonic() - moved_at >= seconds)
