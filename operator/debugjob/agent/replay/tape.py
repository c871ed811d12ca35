"""What recording and replaying share: the numbering of calls, and which calls are the program's."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..support import AGENT_DIR

MAIN = ""  # the context of a call that no RPC handler makes
FIRST_BOUNDARIES = 2  # always kept, since DDP rebuilds its buckets in the second step


class Key(NamedTuple):
    stream: str
    number: int


class _Context(threading.local):
    name = MAIN
    counts: dict[str, int] | None = None
    is_aside = False  # torch is connecting, which a replay leaves out


context = _Context()


class Tape:
    def __init__(self, entropy: str) -> None:
        self.entropy = entropy
        self.pid = os.getpid()
        self.counts: dict[str, int] = {}
        self.calls = 0  # made outside handlers: the clock by which requests are placed
        self.served = 0  # requests begun
        self.boundaries = 0  # optimizer steps outside handlers, and moments between handlers
        self.is_on = True
        self.has_rank = False
        self._counting = threading.Lock()

    def next_key(self, stream: str) -> Key:
        counts = self.counts if context.counts is None else context.counts
        with self._counting:
            number = counts[stream] = counts.get(stream, 0) + 1
        return Key(context.name + stream, number)

    def count_call(self) -> None:
        if context.name == MAIN:
            with self._counting:
                self.calls += 1

    def position(self) -> dict[str, Any]:
        return {"counts": dict(self.counts), "calls": self.calls, "served": self.served}

    def meet_rank(self, rank: int, world_size: int) -> None:
        """The program has joined its peers, or trains without any."""

    def at_boundary(self) -> None:
        """Here the program's state can be saved, or restored."""

    def seed(self, stream: str, given: int) -> int:
        raise NotImplementedError

    def settle_randomness(self) -> None:
        """In a child of multiprocessing, whose generators have a past."""

    def close(self) -> None:
        """The process is ending."""


current: Tape | None = None


def is_debuggers_call() -> bool:
    purpose = sys.modules.get(f"{__name__.rsplit('.', 2)[0]}.looking.purpose")
    return bool(purpose and getattr(purpose, "runs", None) and purpose.current())


def active() -> Any:
    """The tape, unless this is a forked child, or a debugger's expression."""
    tape = current
    if tape is None or not tape.is_on or tape.pid != os.getpid() or context.is_aside or is_debuggers_call():
        return None
    return tape


@contextlib.contextmanager
def serving(number: int) -> Iterator[None]:
    outer = context.name, context.counts
    context.name, context.counts = f"request {number}: ", {}
    try:
        yield
    finally:
        context.name, context.counts = outer


def has_crashed() -> bool:
    postmortem = sys.modules.get(f"{__name__.rsplit('.', 2)[0]}.crashes.postmortem")
    return hasattr(sys, "last_value") or bool(postmortem and postmortem.has_seen_a_crash())


def users_frame() -> FrameType | None:
    from ..evidence.frames import is_users

    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (frame.f_code.co_filename.startswith(AGENT_DIR) or not is_users(frame)):
        frame = frame.f_back
    return frame


def users_line() -> str:
    frame = users_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
