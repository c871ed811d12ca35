"""Python 3.11 may collect garbage inside sys._current_frames(), while it holds the lock on the list of threads.

If the GIL changes hands there, the next thread to start or end deadlocks the process. We and pydevd call it often.
"""

from __future__ import annotations

import _thread
import gc
import operator
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_pythons_own = sys._current_frames


def _current_frames() -> dict[int, FrameType]:
    calls: list[Any] = [gc.disable, _pythons_own, gc.enable if gc.isenabled() else gc.disable]
    try:
        # In C, so that no other thread finds the collector off.
        frames: dict[int, FrameType] = list(map(operator.call, calls))[1]
    except BaseException:
        calls[-1]()
        raise
    frames[_thread.get_ident()] = sys._getframe(1)  # the caller's, as Python gives
    return frames


def mend() -> None:
    sys._current_frames = _current_frames
