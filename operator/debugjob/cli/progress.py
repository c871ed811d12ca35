"""A line at the foot of a terminal that says what a long wait is for, and how long it has lasted."""

import asyncio
import contextlib
import itertools
import shutil
import sys
import time
from collections.abc import AsyncIterator

_QUIET_SECONDS = 0.5
_TICK_SECONDS = 0.2
_CLEAR = "\r\x1b[K"


class _Line:
    is_drawn = False


def clear() -> None:
    """Before anything else is printed."""
    if _Line.is_drawn:
        _Line.is_drawn = False
        sys.stderr.write(_CLEAR)
        sys.stderr.flush()


async def _draw(words: str) -> None:
    began = time.monotonic()
    await asyncio.sleep(_QUIET_SECONDS)
    for spoke in itertools.cycle("|/-\\"):
        text = f"{spoke} {words} ({time.monotonic() - began:.0f} s)"
        sys.stderr.write(_CLEAR + text[: shutil.get_terminal_size().columns - 1])
        sys.stderr.flush()
        _Line.is_drawn = True
        await asyncio.sleep(_TICK_SECONDS)


@contextlib.asynccontextmanager
async def showing(words: str) -> AsyncIterator[None]:
    drawing = asyncio.create_task(_draw(words)) if sys.stderr.isatty() else None
    try:
        yield
    finally:
        if drawing:
            drawing.cancel()
        clear()
