"""Copies an answer once it has come, and before the program can change it.

The program keeps torch's own work and futures. A future's callback makes the copy. A thread that waits for the
future may wake before that has run, so it makes the copy, or waits for it, on its way out.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch


class Capture:
    def __init__(self, copy: Callable[[], Any], future: Any = None) -> None:
        """`copy` may return a GPU's event."""
        self._copy: Callable[[], Any] | None = copy
        self.future = future
        self._copying = threading.Lock()
        self._event: Any = None

    def make(self) -> None:
        with self._copying:
            copy, self._copy = self._copy, None
            if copy is not None:
                self._event = copy()

    def settle(self) -> None:
        self.make()
        if self._event is not None:
            self._event.wait()  # the stream does, and not this thread


_by_handle: dict[int, tuple[Any, Capture]] = {}  # by the id of the work or future that the program has
_of_collectives: dict[Capture, None] = {}  # the program may reach their futures under any id
_MOST_ON_A_GPU = 256


def when_done(handle: Any, future: Any, copy: Callable[[], Any]) -> None:
    capture, key = Capture(copy, future), id(handle)
    _by_handle[key] = handle, capture
    if handle is not future:
        _of_collectives[capture] = None

    def on_done(_: object) -> None:
        capture.make()
        if capture._event is None:
            _by_handle.pop(key, None)
            _of_collectives.pop(capture, None)
        capture.future = None if capture._event is None else capture.future

    add = torch._C.Future.add_done_callback
    getattr(add, "__wrapped__", add)(future, on_done)  # there is no user code in it to follow
    _forget_finished_copies()


def _forget_finished_copies() -> None:
    """A GPU's future is done at once, and its copy later."""
    for key, (_, capture) in list(_by_handle.items()) if len(_of_collectives) > _MOST_ON_A_GPU else ():
        if capture._event is not None and capture._event.query():
            _by_handle.pop(key, None)
            _of_collectives.pop(capture, None)


def when_waited_for(work: Any, copy: Callable[[], Any]) -> None:
    """For work that has no future, such as gloo's receives."""
    _by_handle[id(work)] = work, Capture(copy)


def _settle(handle: Any) -> None:
    if found := _by_handle.pop(id(handle), None):
        found[1].settle()
        _of_collectives.pop(found[1], None)


def settle_collectives() -> None:
    for capture in list(_of_collectives):
        future = capture.future
        if future is not None and future.done():
            capture.settle()
            _of_collectives.pop(capture, None)


def patch_waits(on_error: Callable[[Any, Exception], None]) -> None:
    wait_for_future = torch._C.Future.wait

    @functools.wraps(wait_for_future)
    def wait_for_future_and_copy(future: Any) -> Any:
        try:
            return wait_for_future(future)
        finally:
            _settle(future)
            settle_collectives()

    torch._C.Future.wait = wait_for_future_and_copy
    work_class = torch.distributed.Work
    wait_for_work = work_class.wait

    @functools.wraps(wait_for_work)
    def wait_for_work_and_copy(work: Any, *arguments: Any, **options: Any) -> Any:
        try:
            result = wait_for_work(work, *arguments, **options)
        except RuntimeError as error:
            on_error(work, error)
            raise
        _settle(work)
        return result

    work_class.wait = wait_for_work_and_copy
