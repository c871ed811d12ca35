"""Keeps a process that is dying of an exception alive for a debugger, and notes the cause of its death."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
import traceback
from collections.abc import Callable

from ..wire import environment
from ..wire.sources import is_library
from . import process
from .identity import identity
from .kinds import LAUNCHER, PROGRAM
from .support import AGENT_DIR, say

_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Socket (unexpectedly )?closed|Broken pipe"
    r"|Connection was likely closed|EOF: end of file|ECONNRESET|ECONNREFUSED|EPIPE|pipe closed"
    r"|remote process exited|ncclRemoteError|Read error \[.*\]:\d+"
)
_WAITED_IN_VAIN = re.compile(r"[Tt]imed out|timeout|monitoredBarrier")
_CHILD_FAILED = ("ProcessRaisedException", "ProcessExitedException", "ChildFailedError")
_ECHO_SECONDS = 30  # an error this soon after another process's hold is taken for its consequence

_handled = 0


def on_uncaught(error: BaseException, print_traceback: Callable[[], None] | None) -> None:
    """`print_traceback` is None if the traceback is someone else's to print, later."""
    global _handled
    _handled = id(error)
    holds = _note_and_judge(error)
    # torch collects the text, to prefix it once we return.
    if holds and (print_traceback is None or not _writes_to_descriptor(sys.stderr)):
        say("uncaught exception:\n" + "".join(traceback.format_exception(type(error), error, error.__traceback__)))
    elif print_traceback is not None:
        print_traceback()
    if holds:
        _hold(error)


def on_shutdown() -> None:
    error = sys.last_value
    top = getattr(error, "__traceback__", None)
    # pytest and consoles set sys.last_value too; a fatal error has unwound the outermost frame.
    if error is None or id(error) == _handled or top is None or top.tb_frame.f_back is not None:
        return
    if top.tb_frame.f_globals.get("__name__") in ("__main__", "runpy") and _note_and_judge(error):
        _hold(error)


def _writes_to_descriptor(stream: object) -> bool:
    try:
        stream.fileno()  # type: ignore[attr-defined]
    except (AttributeError, OSError, ValueError):
        return False
    return True


def _text(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[-1].strip()


def _note_and_judge(error: BaseException) -> bool:
    """Record the error, and say whether it is worth holding."""
    agent = process.current
    is_probe = sys.argv[0] == "-c" and agent.settings.get(environment.PARENT_KIND) == PROGRAM and not agent.label
    if not isinstance(error, Exception) or hasattr(sys, "ps1") or is_probe:
        return False  # programs try things out with `python -c`, and handle the failure
    places = [place for place in traceback.extract_tb(error.__traceback__) if not place.filename.startswith(AGENT_DIR)]
    lost_peer, is_echo = _torch_says(_LOST_PEER, error), _is_echo(error)
    if not is_echo:
        _note(error, places)
    is_victim = lost_peer or _torch_says(_WAITED_IN_VAIN, error)
    wanted = agent.settings[environment.HOLD_SECONDS] != "0" and agent.seen_uncaught != id(error)
    return wanted and bool(places) and not is_echo and not is_victim


def is_second_hand(error: BaseException) -> bool:
    """Whether it only reports that another process has died."""
    return type(error).__name__ in _CHILD_FAILED or _torch_says(_LOST_PEER, error)


def _torch_says(words: re.Pattern[str], error: BaseException) -> bool:
    from_torch = isinstance(error, (RuntimeError, TimeoutError)) and "torch.distributed" in sys.modules
    return from_torch and bool(words.search(str(error)))


def _is_echo(error: BaseException) -> bool:
    return process.current.kind == LAUNCHER or type(error).__name__ in _CHILD_FAILED or _follows_a_hold()


def _follows_a_hold() -> bool:
    try:
        return time.time() - os.path.getmtime(f"{process.current.run_dir}/{environment.HELD_MARKER}") < _ECHO_SECONDS
    except OSError:
        return False


def _note(error: BaseException, places: list[traceback.FrameSummary]) -> None:
    from .evidence.waits import classify

    own = [place for place in places if not is_library(place.filename)]
    facts: dict[str, object] = {"lostPeer": _torch_says(_LOST_PEER, error)}
    text = " ".join(_text(error).split())[:160]
    for place in (own or places)[-1:]:
        text += f" ({os.path.basename(place.filename)}:{place.lineno})"
        facts["place"] = {"file": place.filename, "line": place.lineno, "source": (place.line or "")[:120]}
    with contextlib.suppress(ValueError):
        facts["rank"] = identity().rank
    if own and "torch.distributed" in sys.modules:
        facts["wait"] = classify([frame for frame, _ in traceback.walk_tb(error.__traceback__)], own[-1].lineno)
    process.current.write_note(error=text, **facts)


def _hold(error: BaseException) -> None:
    agent = process.current
    seconds = int(agent.settings[environment.HOLD_SECONDS])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
    news = f"holding the frames of this {type(error).__name__}"
    try:
        if not agent.with_client("Holding", seconds, news, lambda engine: engine.show_exception(error)):
            say("no debugger came; exiting")
    except KeyboardInterrupt:
        pass
    agent.set_marker(environment.HELD_MARKER)
