"""Removes what pydevd leaves on the program's frames and threads, where it would keep their variables alive."""

from __future__ import annotations

import sys
import threading
from types import FrameType


def forget_tracers(thread: threading.Thread) -> None:
    """They hold the debugger that made them, and the frames of the last exception that they saw."""
    info = getattr(thread, "additional_info", None)
    if info is not None:
        info.top_level_thread_tracer_no_back_frames = []
        info.top_level_thread_tracer_unhandled = info.thread_tracer = None


def forget_session() -> None:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            frame.f_trace, frame = None, frame.f_back
    for thread in threading.enumerate():
        forget_tracers(thread)
        info = getattr(thread, "additional_info", None)
        if info is not None:
            info.pydev_step_stop = info.step_in_initial_location = info.conditional_breakpoint_exception = None
