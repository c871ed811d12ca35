"""Holds an error that is on its way out before the program's clean-up hides it, or ends its peers."""

from __future__ import annotations

import functools
import sys
import threading
import time
from typing import Any

from ...wire.records import Note
from .. import flight, process
from ..support import is_being_compiled, say, start_thread, survives_errors

_PATIENCE_SECONDS = 1.0
_WAITS_FOR_PEERS = ("barrier", "monitored_barrier", "shutdown")
_last_shown: list[int] = []  # an error's id


@survives_errors
def _hold_if_fatal(error: Exception, name: str) -> None:
    from . import fates, postmortem

    if threading.current_thread() is threading.main_thread() and fates.fate_of(error) is fates.Fate.FATAL:
        waits_for_peers = name in _WAITS_FOR_PEERS or (name == "destroy_process_group" and flight.uses_nccl())
        postmortem.before_cleanup(error, waits_for_peers)


def _hold_before(owner: Any, name: str) -> None:
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def holding_first(*arguments: Any, **options: Any) -> Any:
        if not is_being_compiled() and isinstance(error := sys.exc_info()[1], Exception):
            _hold_if_fatal(error, name)
            del error
        return function(*arguments, **options)

    setattr(owner, name, holding_first)


def patch_groups(c10d: Any) -> None:
    for name in ("barrier", "monitored_barrier", "destroy_process_group"):
        _hold_before(c10d, name)


def patch_rpc(api: Any) -> None:
    _hold_before(api, "shutdown")


def patch_loader(dataloader: Any) -> None:
    """Its workers may have the frames in which the error was raised."""
    _hold_before(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers")


def _in_hand() -> BaseException | None:
    """The main thread's, unless a debugger has stopped it. It needs Python 3.10."""
    main, engine = threading.main_thread(), process.current.engine
    by_thread: dict[Any, Any] = getattr(sys, "_current_exceptions", dict)()
    found = None if engine and engine.is_stopped(main) else by_thread.get(main.ident)
    error = found[1] if isinstance(found, tuple) else found
    return error if isinstance(error, Exception) else None


def unwinding_error() -> Note | None:
    """One that the main thread is cleaning up after, and has not dealt with."""
    from ..evidence import notes
    from . import fates

    with process.current.borrowing:
        error = _in_hand()
        return None if error is None or fates.fate_of(error) is fates.Fate.HANDLED else notes.about(error)


def look_for_a_hidden_error() -> None:
    """Now and then, for clean-up that hangs in anything else."""
    if (error := _in_hand()) is not None:
        start_thread(functools.partial(_report_if_still_in_hand, id(error)))


def _report_if_still_in_hand(number: int) -> None:
    time.sleep(_PATIENCE_SECONDS)
    error = _in_hand()
    if error is None or id(error) != number:
        return
    from . import fates, postmortem

    fate = fates.fate_of(error)
    if fate is fates.Fate.FATAL:
        postmortem.beside_cleanup(error)
    elif fate is fates.Fate.UNWINDING and _last_shown != [number]:
        _last_shown[:] = [number]
        say(f"the main thread is still cleaning up after this error:\n{postmortem.traceback_of(error)}")
