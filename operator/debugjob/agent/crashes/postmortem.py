"""Keeps a process that is dying of an exception alive for a debugger, and notes the cause of its death."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...wire import environment
from .. import process
from ..evidence import notes
from ..kinds import LAUNCHER, PROGRAM
from ..support import AGENT_DIR, say, survives_errors
from . import workers

if TYPE_CHECKING:
    from ..engine import Engine

_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Socket (unexpectedly )?closed|Broken pipe"
    r"|Connection was likely closed|EOF: end of file|ECONNRESET|ECONNREFUSED|EPIPE|pipe closed"
    r"|remote process exited|ncclRemoteError|Read error \[.*\]:\d+"
)
_WAITED_IN_VAIN = re.compile(r"[Tt]imed out|timeout|monitoredBarrier")
_OWN_AFFAIRS = ("loader", "network", "children", "queue", "thread", "lock")
_CHILD_FAILED = ("ProcessRaisedException", "ProcessExitedException", "ChildFailedError")
_ECHO_SECONDS = 30  # an error this soon after another process's hold is taken for its consequence

_WORKER_SECONDS = 20  # for a loader's worker to load the debugger


@dataclass
class _Crash:
    error: BaseException
    is_over: threading.Event = field(default_factory=threading.Event)


_crashes: list[_Crash] = []  # one may come to us from several places on its way out
_claiming = threading.Lock()


def has_seen_a_crash() -> bool:
    return bool(_crashes)


def _known(error: BaseException) -> _Crash | None:
    """Also by an error that was raised from it, or while it was in hand."""
    chain: list[BaseException | None] = [error]
    while (last := chain[-1]) is not None and len(chain) < 20:
        chain.append(last.__cause__ or last.__context__)
    return next((crash for crash in _crashes if any(crash.error is link for link in chain)), None)


def on_uncaught(
    error: BaseException, print_traceback: Callable[[], None] | None, is_behind_cleanup: bool = False
) -> None:
    """`print_traceback` is None if the traceback is someone else's to print."""
    with _claiming:
        earlier, crash = _known(error), _Crash(error)
        if earlier is None:
            _crashes.append(crash)
    if earlier is not None:
        if print_traceback is not None:
            print_traceback()
        earlier.is_over.wait()
        return
    try:
        if _is_own_failure(error):
            _note(error, is_behind_cleanup)
        holds = is_worth_holding(error)
        # torch collects the text, to prefix it once we return.
        if holds and (print_traceback is None or not _writes_to_descriptor(sys.stderr)):
            say(f"uncaught exception:\n{traceback_of(error)}")
        elif print_traceback is not None:
            print_traceback()
        if holds:
            _hold(error)
    finally:
        crash.is_over.set()


def before_cleanup(error: BaseException, waits_for_peers: bool) -> None:
    if is_worth_holding(error):
        on_uncaught(error, None, waits_for_peers)


def beside_cleanup(error: BaseException) -> None:
    """The main thread goes on, and waits for the end of the hold if it gets as far as dying."""
    if _known(error) is None:
        if not is_worth_holding(error):
            say(f"the main thread is cleaning up after this error:\n{traceback_of(error)}")
        threading.Thread(
            target=on_uncaught, args=[error, None, True], name="error behind a clean-up", daemon=True
        ).start()


def on_shutdown() -> None:
    error = sys.last_value
    top = getattr(error, "__traceback__", None)
    # pytest and consoles set sys.last_value too; a fatal error has unwound the outermost frame.
    if error is None or top is None or top.tb_frame.f_back is not None:
        return
    if top.tb_frame.f_globals.get("__name__") in ("__main__", "runpy"):
        on_uncaught(error, _already_printed)


def _already_printed() -> None:
    pass


def traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def _writes_to_descriptor(stream: object) -> bool:
    try:
        stream.fileno()  # type: ignore[attr-defined]
    except (AttributeError, OSError, ValueError):
        return False
    return True


def _places(error: BaseException) -> list[traceback.FrameSummary]:
    return [place for place in traceback.extract_tb(error.__traceback__) if not place.filename.startswith(AGENT_DIR)]


def _is_own_failure(error: BaseException) -> bool:
    agent = process.current
    # Programs try things out with `python -c`, and handle the failure.
    is_probe = sys.argv[0] == "-c" and agent.settings.get(environment.PARENT_KIND) == PROGRAM and not agent.label
    return isinstance(error, Exception) and not hasattr(sys, "ps1") and not is_probe and not _is_echo(error)


def is_worth_holding(error: BaseException) -> bool:
    is_victim = _torch_says(_LOST_PEER, error) or _torch_says(_WAITED_IN_VAIN, error)
    is_wanted = process.current.settings[environment.HOLD_SECONDS] != "0"
    return is_wanted and not is_victim and _is_own_failure(error) and bool(_places(error))


def is_ours_to_show(error: BaseException) -> bool:
    return _known(error) is not None or is_worth_holding(error)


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


@survives_errors
def _note(error: BaseException, is_behind_cleanup: bool) -> None:
    note = notes.about(error)
    is_from_a_wait = note.wait is None or note.wait.kind not in _OWN_AFFAIRS
    timed_out = is_from_a_wait and note.raised_on is None and _torch_says(_WAITED_IN_VAIN, error)
    lost_peer = _torch_says(_LOST_PEER, error)
    notes.write(
        dataclasses.replace(note, lost_peer=lost_peer, timed_out=timed_out, is_behind_cleanup=is_behind_cleanup)
    )


def _hold(error: BaseException) -> None:
    agent = process.current
    seconds = int(agent.settings[environment.HOLD_SECONDS])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass

    def show(engine: Engine) -> bool:
        if origin := workers.origin_of(error):
            agent.link.ask("show_workers_error", _WORKER_SECONDS, **origin)
        return engine.show_exception(error)

    try:
        if not agent.with_client("Holding", seconds, f"holding the frames of this {type(error).__name__}", show):
            say("no debugger came; exiting")
    except KeyboardInterrupt:
        pass
    agent.set_marker(environment.HELD_MARKER)
