"""Answers the sidecar's regular question. It runs unasked, so it looks no deeper than it must."""

from __future__ import annotations

import os
import resource
import sys
import threading

from ...wire import progress
from ...wire.records import Process, Pulse
from .. import flight, process
from ..listing_frames import stack_of
from . import frames
from .watch import WAITS, Marks, Watch, marks_now


class _Last:
    marks: Marks | None = None
    watch: Watch | None = None  # since the last pulse, while the process does not advance
    stillness: Watch | None = None  # since it last made any progress


def _forget() -> None:
    _Last.marks = _Last.watch = _Last.stillness = None


os.register_at_fork(after_in_child=_forget)


def stillness() -> Watch | None:
    return _Last.stillness


def take() -> Pulse:
    with process.current.borrowing:
        traffic = flight.traffic()
        marks, before = marks_now(traffic), _Last.marks
        if marks != before:
            _forget()
            _Last.marks = marks
            return _pulse(marks, traffic, has_moved=True, wait="call")
        look = _look_closer()
        return _pulse(marks, traffic, progress.has_moved(look), look.main.wait.kind)


def _look_closer() -> Process:
    watch = _Last.watch or Watch(WAITS)
    watch.sample(with_variables=False)
    look = watch.describe(Process(os.getpid()))
    if not progress.has_moved(look):  # only now its variables, since before Python 3.11 that can keep one alive
        watch.read_variables(frames.frames_by_thread())
        look = watch.describe(look)
    _Last.watch = watch.continued(WAITS, from_now=True)
    if progress.has_moved(look):
        _Last.stillness = None
    elif _Last.stillness is None:
        _Last.stillness = watch.continued(WAITS, from_now=True)
    return look


def _pulse(marks: Marks, traffic: flight.Traffic, has_moved: bool, wait: str) -> Pulse:
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    place = frames.innermost_of_users(stack_of(main))
    awaits_device = not traffic.awaits_peers and (wait == "device" or traffic.is_on_gpu)
    is_waiting = traffic.awaits_peers or (wait in progress.REMOTE_WAITS and not has_moved and not awaits_device)
    return Pulse(
        steps=marks.steps,
        collectives=traffic.enqueued + marks.transfers,
        memory_bytes=_resident_bytes(),
        has_moved=has_moved,
        is_waiting=is_waiting,
        awaits_device=awaits_device,
        file=place.f_code.co_filename if place else "",
        line=(place and place.f_lineno) or 0,
    )


def _resident_bytes() -> int:
    """0 where there is no /proc."""
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()
    except OSError:
        return 0
