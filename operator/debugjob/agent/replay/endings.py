"""What a replay says of itself, and how it ends when it cannot go on."""

from __future__ import annotations

import builtins
import contextlib
import posix
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from ...wire.recording import DIVERGED_CODE
from .. import process, steps
from ..support import say
from . import tape


def at_line(call: str, line: str) -> str:
    return f"{call} at {line}" if line else call


@dataclass
class Tally:
    """Of what the rank has sent."""

    same: int = 0
    rounded: int = 0
    changed: int = 0
    first_changed_step: int = 0

    def note(self, news: str, is_rounding: bool) -> None:
        step = steps.under_way()
        if is_rounding:
            if not self.rounded and not self.changed:
                say(f"step {step}: {news}, which is rounding")
            self.rounded += 1
            return
        if not self.changed:
            self.first_changed_step = step
            say(f"diverged at step {step}: {news}. The replay goes on, but its peers answer as they did then.")
        self.changed += 1

    def summary(self, last_step: int) -> str:
        total = self.same + self.rounded + self.changed
        extent = f"replayed to step {last_step}" if last_step else "replayed"
        if self.changed:
            return (
                f"{extent}: {self.changed} of {total} calls sent other values, from step {self.first_changed_step} on"
            )
        if self.rounded:
            return f"{extent}: {self.rounded} of {total} calls differed from the recording, by rounding only"
        return f"{extent}: all {total} calls sent what was recorded, bit for bit"


def error_of(head: dict[str, Any]) -> Exception:
    """A recorded one, of the same type if that is Python's own or torch.distributed's."""
    name, message = str(head["error"]), str(head.get("message"))
    kind = getattr(builtins, name, None) or vars(sys.modules["torch.distributed"]).get(name)
    if isinstance(kind, type) and issubclass(kind, Exception) and not issubclass(kind, UnicodeError):
        return kind(message)
    return RuntimeError(f"{name}: {message}")


def diverge(news: str) -> NoReturn:
    _end(f"diverged at step {steps.under_way()}: {news}. The recording cannot answer that.", DIVERGED_CODE)


def run_out(news: str) -> NoReturn:
    player: Any = tape.current
    _end(f"the recording ends in step {steps.under_way()}: {news}", 0, player.tally.summary(steps.under_way() - 1))


def fail(news: str, flag: str = "") -> NoReturn:
    fix = f"If you trust whoever made it, add {flag}" if flag else "Fetch or copy it again"
    _end(f"error: {news}. {fix}.", 1)


def _end(news: str, code: int, summary: str = "") -> NoReturn:
    """Not by an exception, which the program could catch."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    for line in filter(None, (news, summary)):
        say(line)
    agent, frame = process.current, tape.users_frame()
    if agent.configured.is_set() and frame is not None:
        agent.stop_in(frame)
    posix._exit(code)
