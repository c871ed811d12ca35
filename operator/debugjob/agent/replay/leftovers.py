"""What a fork does not carry over: threads, a GPU, a loader's workers, and its own offsets in files."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import os
import signal
import stat
import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from ..support import own_threads
from . import randomness, tape

_HARMLESS_THREADS = ("tqdm.", "pydevd", "_pydev")  # by the module of their class
_LOADERS_THREAD = "QueueFeederThread"


def obstacle_to_a_fork() -> str:
    if sys.platform != "linux":
        return "that needs Linux"
    if torch.cuda.is_initialized():
        return "a GPU's state cannot be kept"
    if threading.current_thread() is not threading.main_thread():
        return "its steps are not on the main thread"
    for thread in threading.enumerate():
        is_ours = thread.ident in own_threads or getattr(thread, "is_pydev_daemon_thread", False)
        is_harmless = thread.name == _LOADERS_THREAD or type(thread).__module__.startswith(_HARMLESS_THREADS)
        is_foreign = isinstance(thread, threading._DummyThread)
        if not (is_ours or is_harmless or is_foreign or thread is threading.main_thread()):
            return f"the program's thread {thread.name} cannot be kept"
    return ""


def stop_openmp() -> None:
    """A child would wait for its parent's threads. They start again when they are needed."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).omp_pause_resource_all(2)


def offsets_of_files() -> dict[int, int]:
    offsets = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read and stat.S_ISREG(os.fstat(descriptor).st_mode):
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def renew(offsets: dict[int, int]) -> None:
    for descriptor, offset in offsets.items():
        with contextlib.suppress(OSError):
            os.lseek(descriptor, offset, os.SEEK_SET)
    if children := sys.modules.get("multiprocessing.process"):
        children._children.clear()  # another process's
        children.current_process()._parent_pid = os.getppid()
    for iterator, epoch in list(_epochs.items()):
        if not iterator._shutdown:
            _start_again(iterator, epoch)


# A loader's workers


@dataclass
class _Random:
    own: dict[str, Any]
    generators: list[Any]

    @classmethod
    def of(cls, loader: Any) -> _Random:
        return cls(randomness.save(), [generator.get_state() for generator in _generators_of(loader)])

    def restore(self, loader: Any) -> None:
        randomness.restore(self.own)
        for generator, state in zip(_generators_of(loader), self.generators):
            generator.set_state(state)


def _generators_of(loader: Any) -> list[Any]:
    found = [loader.generator, getattr(loader.sampler, "generator", None)]
    return [generator for generator in found if isinstance(generator, torch.Generator)]


@dataclass
class _Epoch:
    loader: weakref.ref[Any] | Any
    at_birth: _Random
    at_reset: _Random | None = None  # of persistent workers


_epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()


def follow_loaders(iterator_class: Any) -> None:
    initialize, reset = iterator_class.__init__, iterator_class._reset

    @functools.wraps(initialize)
    def initialize_followed(iterator: Any, loader: Any) -> None:
        if tape.active():
            # A loader holds its persistent iterator, which it must not keep alive through us.
            held = weakref.ref(loader) if loader.persistent_workers else lambda: loader
            _epochs[iterator] = _Epoch(held, _Random.of(loader))
        initialize(iterator, loader)

    @functools.wraps(reset)
    def reset_followed(iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if not first_iter and iterator in _epochs:
            _epochs[iterator].at_reset = _Random.of(loader)
        reset(iterator, loader, first_iter)

    iterator_class.__init__, iterator_class._reset = initialize_followed, reset_followed


def _start_again(iterator: Any, epoch: _Epoch) -> None:
    """New workers, seeded as the old ones were, make the epoch's batches again up to where it stood."""
    loader, taken = epoch.loader(), iterator._num_yielded
    now = _Random.of(loader)
    with contextlib.suppress(ValueError):
        torch.utils.data._utils.signal_handling._remove_worker_pids(id(iterator))
    epoch.at_birth.restore(loader)
    type(iterator).__init__(iterator, loader)
    if epoch.at_reset is not None:
        epoch.at_reset.restore(loader)
        iterator._reset(loader)
    if not getattr(tape.current, "has_jumped", False):
        for _ in range(taken):
            iterator._next_data()
    iterator._num_yielded = taken
    now.restore(loader)


def end_loaders_workers() -> None:
    for iterator in list(_epochs):
        for worker in getattr(iterator, "_workers", ()) if not iterator._shutdown else ():
            with contextlib.suppress(OSError):
                os.kill(worker.pid, signal.SIGTERM)
