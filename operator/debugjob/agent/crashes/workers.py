"""A DataLoader worker sends only its error's text. It keeps the frames too, in case the error ends its parent."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from typing import Any

from ...wire import environment
from .. import process

_MOST_KEPT = 8  # a worker runs some batches ahead
_kept: dict[int, BaseException] = {}


def patch_wrapper(utils: Any) -> None:
    initialize = utils.ExceptionWrapper.__init__

    @functools.wraps(initialize)
    def initialize_keeping(wrapper: Any, *arguments: Any, **options: Any) -> None:
        initialize(wrapper, *arguments, **options)
        agent, error = process.current, sys.exc_info()[1]
        if error and agent.is_loader_worker and agent.settings[environment.HOLD_SECONDS] != "0":
            number = max(_kept, default=0) + 1
            _kept[number] = error
            _kept.pop(number - _MOST_KEPT, None)
            wrapper._debugjob_origin = {"pid": os.getpid(), "number": number}

    utils.ExceptionWrapper.__init__ = initialize_keeping


def kept(number: int) -> BaseException | None:
    return _kept.get(number)


def origin_of(error: BaseException) -> dict[str, int] | None:
    """In the parent: which worker has the error that this one repeats."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "reraise":
            origin: dict[str, int] | None = getattr(frame.f_locals.get("self"), "_debugjob_origin", None)
            return origin
    return None
