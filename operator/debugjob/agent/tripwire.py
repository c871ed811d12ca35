"""Keeps a DataLoader worker dormant until it enters a function that holds a breakpoint.

Waking the debugger in every worker of every epoch is slow, and most breakpoints are in the training loop.
"""

from __future__ import annotations

import dis
import os
import sys
from types import CodeType, FrameType
from typing import Any

from . import process
from .kinds import WORKER
from .support import call_on_main_thread

_lines: dict[str, list[int]] = {}  # by file name: the client's directories are not ours
_functions: list[str] = []
_harmless: set[CodeType] = set()


def watch(lines: dict[str, list[int]], functions: list[str]) -> None:
    global _lines, _functions, _harmless
    _lines, _functions, _harmless = lines, functions, set()
    if lines or functions:
        call_on_main_thread(arm)


def arm() -> None:
    if (_lines or _functions) and process.current.kind == WORKER and sys.gettrace() is None:
        sys.settrace(_on_call)
        running: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_name != "_worker_loop":  # beyond it lie the parent's frames
            running.append(frame)
            frame = frame.f_back
        if frame is not None and any(_holds_a_breakpoint(inner.f_code) for inner in running):
            process.current.become_program()


def _holds_a_breakpoint(code: CodeType) -> bool:
    wanted = _lines.get(os.path.basename(code.co_filename), ())
    own = {line for _, line in dis.findlinestarts(code) if line} if wanted else set()
    if own and code.co_name != "<module>":  # a breakpoint on a blank line moves to a line nearby
        own = set(range(min(own), max(own) + 1))
    return code.co_name in _functions or not own.isdisjoint(wanted)


def _is_reimport_of_main(frame: FrameType) -> bool:
    """A spawned worker runs the script again, but not what `if __name__ == "__main__"` guards."""
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__mp_main__"


def _on_call(frame: FrameType, event: str, argument: object) -> Any:
    code = frame.f_code
    if code in _harmless:
        return None
    agent = process.current
    if agent.kind != WORKER or not (_lines or _functions):
        sys.settrace(None)
    elif _holds_a_breakpoint(code) and not _is_reimport_of_main(frame):
        agent.become_program()
        agent.pass_gate()
    else:
        _harmless.add(code)
    return agent.engine.adopt(frame) if agent.engine else None


process.current.after_gate.append(arm)
