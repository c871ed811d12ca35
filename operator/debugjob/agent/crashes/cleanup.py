"""Holds an error that is on its way out before the program's clean-up hides it, or ends its peers."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from ..support import say, survives_errors

_last_seen: list[int] = [0, 0]  # the id of the error in the main thread's hand, and at how many looks in a row


@survives_errors
def _hold_if_fatal(error: Exception) -> None:
    from . import fates, postmortem

    if threading.current_thread() is threading.main_thread() and fates.fate_of(error) is fates.Fate.FATAL:
        postmortem.before_cleanup(error)


def _hold_before(owner: Any, name: str) -> None:
    function = getattr(owner, name, None)
    if function is None:
        return
    torch = sys.modules["torch"]

    @functools.wraps(function)
    def holding_first(*arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and isinstance(error := sys.exc_info()[1], Exception):
            _hold_if_fatal(error)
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


@survives_errors
def look_for_a_hidden_error() -> None:
    """From our own thread, now and then, for clean-up that hangs in anything else. It needs Python 3.10."""
    by_thread: dict[Any, Any] = getattr(sys, "_current_exceptions", dict)()
    in_hand = by_thread.get(threading.main_thread().ident)
    error = in_hand[1] if isinstance(in_hand, tuple) else in_hand
    _last_seen[:] = id(error), _last_seen[1] + 1 if _last_seen[0] == id(error) else 1
    if not isinstance(error, Exception):
        return
    from . import fates, postmortem

    fate = fates.fate_of(error)
    if fate is fates.Fate.FATAL:
        postmortem.beside_cleanup(error)
    elif fate is fates.Fate.UNWINDING and _last_seen[1] == 2:
        say(f"the main thread is still cleaning up after this error:\n{postmortem.traceback_of(error)}")
