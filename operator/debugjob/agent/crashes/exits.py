"""Notices a program that exits with a failure while it has an error in hand, as Hydra does after a crash."""

from __future__ import annotations

import gc
import os
import sys

from ..support import survives_errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@survives_errors
def hold_if_crash(code: object, error: BaseException | None) -> None:
    if code not in (0, None) and isinstance(error, Exception):
        from . import fates, postmortem

        if fates.is_crash(error):
            postmortem.on_uncaught(error, None)


def watch_exits() -> None:
    _watch_system_exit()
    leave = os._exit

    def _exit(status: int) -> Any:
        hold_if_crash(status, sys.exc_info()[1])
        leave(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # so that it can be pickled
    os._exit = _exit


def _watch_system_exit() -> None:
    """Python calls no hook for a SystemExit that reaches the top. It only reads its `code`, from no frame."""
    (attributes,) = gc.get_referents(vars(SystemExit))
    field = attributes["code"]

    def code(ending: SystemExit) -> object:
        if sys._getframe().f_back is None:
            hold_if_crash(field.__get__(ending), ending.__context__)
        return field.__get__(ending)

    attributes["code"] = property(code, field.__set__, field.__delete__)
