"""gloo's timeouts: how it counts them, and how to make one fire."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from . import traffic
from .deadlines import Deadline
from .patching import is_on, native

_UNUSED_TAG = 0x7FFFDE00
_INSTANT = timedelta(milliseconds=1)
_WORKER_NAME = b"pt_gloo_runloop"
_serials = itertools.count()


class Channel:
    """What we know of one ProcessGroupGloo. It must not keep that alive."""

    def __init__(self, backend: Any, sockets: set[traffic.Socket], is_watched: bool) -> None:
        self.backend = weakref.ref(backend)
        self.size: int = backend.size()
        self.workers: int = backend.options._threads
        self.sockets = sockets
        self.is_watched = is_watched
        self.label = f"gloo-{next(_serials)}"
        self.seconds: float | None = None  # the program's timeout, if we keep it
        self.latest: Callable[[], Any] = lambda: None  # the last collective that Python started, weakly
        self.latest_seconds: float | None = None
        self.failure = ""

    def expire(self, what: str, seconds: float) -> None:
        """Fail everything that waits on the group: when any gloo operation times out, all its connections close."""
        backend = self.backend()
        if backend is None or self.failure:
            return
        self.failure = f"Timed out waiting {seconds * 1000:.0f}ms for {what} to complete"
        failures.append(self.failure)
        tags = range(_UNUSED_TAG, _UNUSED_TAG + len(backend.options._devices))  # the tag picks the device
        for tag, peer in itertools.product(tags, set(range(self.size)) - {backend.rank()}):
            with contextlib.suppress(RuntimeError):
                work = _unpatched(type(backend).recv)(backend, [sys.modules["torch"].zeros(1, device="cpu")], peer, tag)
                _unpatched(type(work).wait)(work, _INSTANT)


channels: weakref.WeakKeyDictionary[Any, Channel] = weakref.WeakKeyDictionary()  # by backend and by ProcessGroup
# Python's object for a backend lasts only while Python holds it, and `channels` needs it to last with its group.
_backends: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
# By backend. C++ holds only its own half of a store written in Python.
stores: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
failures: list[str] = []


def _unpatched(method: Any) -> Any:
    return getattr(method, "__wrapped__", method)


def is_gloo(backend: Any) -> bool:
    return isinstance(backend, getattr(native(), "ProcessGroupGloo", ()))


def obstacle() -> str:
    """Why a group's timeout could not be watched, even with a flight recorder."""
    if is_on("TORCH_GLOO_LAZY_INIT"):
        return "TORCH_GLOO_LAZY_INIT is set"
    return ""


def label(backend: Any) -> None:
    """A backend that belongs to no group has no name in the flight recorder, and only a group can give it one."""
    group = native().ProcessGroup(backend.rank(), backend.size())
    group._register_backend(sys.modules["torch"].device("cpu"), group.BackendType.GLOO, backend)
    group._set_group_desc(channels[backend].label)


def join(group: Any, backend: Any) -> None:
    if backend in channels:
        channels[group], _backends[group] = channels[backend], backend


def all_channels() -> set[Channel]:
    return {channel for owner in channels.keyrefs() if (key := owner()) is not None and (channel := channels.get(key))}


def channels_called(name: str, description: str) -> list[Channel]:
    labelled = [channel for channel in all_channels() if channel.label == description]
    groups = (group for reference in _backends.keyrefs() if (group := reference()) is not None)
    return labelled or list(
        {channels[group] for group in groups if native().ProcessGroup.group_name.fget(group) == name}
    )


def callbacks_running() -> int:
    """How many of gloo's threads are in Python, where they run the callbacks of a collective that has finished."""
    name, get_name = ctypes.create_string_buffer(16), ctypes.PyDLL(None).pthread_getname_np
    threads = map(ctypes.c_ulong, sys._current_frames())
    return sum(not get_name(thread, name, len(name)) and name.value == _WORKER_NAME for thread in threads)


class StepDeadline(Deadline):
    """gloo gives each step of an operation the whole timeout, so the time starts again when data moves."""

    __slots__ = ("_channel", "_limit")

    def __init__(self, channel: Channel, seconds: float, began: float | None = None, elements: int = 0) -> None:
        super().__init__(seconds, began)
        self._channel = channel
        # Data may be another operation's, so it cannot excuse more steps than this one can have.
        self._limit = self.began + seconds * (4 * channel.size + elements // 2**14)

    def remaining(self) -> float:
        left = self.began + self.seconds - time.monotonic()
        if left > 0:
            return left
        peers = self._channel.size - 1
        silences = traffic.silences(self._channel.sockets)
        if not silences:  # then allow for each peer coming at the last moment
            return Deadline(self.seconds * max(peers, 1), self.began).remaining()
        self.began = min(max(self.began, time.monotonic() - min(silences)), self._limit)
        return super().remaining()
