"""Notices a program that exits with a failure while it has an error in hand, as Hydra does after a crash."""

from __future__ import annotations

import _thread
import gc
import os
import sys

from .. import process
from ..support import own_threads, survives_errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


@survives_errors
def hold_if_crash(ending: SystemExit, code: object) -> None:
    if code not in (0, None) and isinstance(ending.__context__, Exception):
        import traceback

        _judge(ending.__context__, [frame for frame, _ in traceback.walk_tb(ending.__traceback__)])


@survives_errors
def _hold_before_hard_exit(caller: FrameType) -> None:
    error = sys.exc_info()[1]
    if isinstance(error, Exception):
        import traceback

        _judge(error, [frame for frame, _ in traceback.walk_stack(caller)][::-1])
    elif hasattr(sys, "last_value"):  # from the program's own excepthook
        from . import postmortem

        postmortem.on_shutdown()


def _judge(error: Exception, exiting: list[FrameType]) -> None:
    from . import fates, postmortem

    if fates.is_crash(error, exiting):
        postmortem.on_uncaught(error, None)


def watch_exits() -> None:
    _watch_system_exit()
    leave = os._exit

    def _exit(status: int) -> Any:
        caller = sys._getframe().f_back
        if status and caller and _thread.get_ident() not in own_threads:
            _hold_before_hard_exit(caller)
        for call in process.current.before_exit:
            call()
        leave(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # so that it can be pickled
    os._exit = _exit


def _watch_system_exit() -> None:
    """Python calls no hook for a SystemExit that reaches the top. It only reads its `code`, from no frame."""
    (attributes,) = gc.get_referents(vars(SystemExit))
    field = attributes["code"]

    def code(ending: SystemExit) -> object:
        if sys._getframe().f_back is None:
            hold_if_crash(ending, field.__get__(ending))
        return field.__get__(ending)

    attributes["code"] = property(code, field.__set__, field.__delete__)
