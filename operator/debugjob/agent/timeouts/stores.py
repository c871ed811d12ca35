"""Timeouts of torch.distributed's key-value stores, on which rendezvous and torchelastic's barriers rest.

A wait on a store can be repeated. So under `Auto` a store keeps its own timeout, which then holds for callers
in C++ too, and a wait in Python that a pause has outlasted is made again.
"""

from __future__ import annotations

import functools
import sys
import time
from datetime import timedelta
from typing import Any

from .deadlines import ENFORCED, Deadline, allowance, lengthen_delta, on_another_thread, own_delta, retrying, seconds_of
from .patching import Call, TimeoutField, replace

_DEFAULT = timedelta(seconds=300)
_POLL_SECONDS = 0.05


def patch(distributed: Any) -> None:
    if not distributed.is_available():
        return
    _patch_waits(distributed.Store)
    _patch_connecting(distributed)
    if not ENFORCED:
        set_timeout = distributed.Store.set_timeout
        distributed.Store.set_timeout = lambda self, timeout: set_timeout(self, lengthen_delta(timeout))
        TimeoutField(distributed.Store, "timeout")


def _patch_waits(store_class: Any) -> None:
    @replace(store_class, "wait")
    def wait(original: Any, store: Any, keys: list[str], *given: Any) -> Any:
        timeout = given[0] if given else store.timeout
        if not ENFORCED:
            return original(store, keys, lengthen_delta(timeout))
        seconds = allowance(seconds_of(timeout))
        if seconds is None:
            return original(store, keys, *given)
        if not given:
            return retrying(seconds, lambda _: original(store, keys), "timeout")
        return retrying(seconds, lambda left: original(store, keys, timedelta(seconds=left)), "timeout")

    def read(original: Any, store: Any, *arguments: Any, **options: Any) -> Any:
        if not ENFORCED:
            store_class.set_timeout(store, store.timeout)  # a FileStore has not been given one yet
        seconds = allowance(store.timeout.total_seconds())
        if seconds is None:
            return original(store, *arguments, **options)
        return retrying(seconds, lambda _: original(store, *arguments, **options), "timeout")

    for name in ("get", "multi_get", "queue_pop"):
        replace(store_class, name)(read)

    @replace(store_class, "barrier")
    def barrier(original: Any, store: Any, key: str, world_size: int, timeout: Any = None) -> None:
        timeout = store.timeout if timeout is None else timeout
        if not ENFORCED:
            original(store, key, world_size, lengthen_delta(timeout))
            return
        deadline = Deadline(seconds_of(timeout))
        try:
            original(store, key, world_size, timeout)
        except RuntimeError:
            if time.monotonic() - deadline.began < deadline.seconds * 0.9 or not deadline.remaining():
                raise
            while store.add(key, 0) < world_size:  # a second call would count this rank twice
                if not deadline.remaining():
                    raise
                time.sleep(_POLL_SECONDS)


def _patch_connecting(distributed: Any) -> None:
    connect = distributed.TCPStore.__init__

    @functools.wraps(connect)
    def patient_connect(self: Any, *arguments: Any, **options: Any) -> None:
        call = Call(arguments, options)
        host, port, timeout = call.get(0, "host_name"), call.get(1, "port"), call.get(4, "timeout", _DEFAULT)
        call.put(4, "timeout", lengthen_delta(timeout))
        seconds = allowance(seconds_of(timeout))
        if seconds is None:
            call.to(connect, self)
            return
        serves = call.get(3, "is_master")
        kind = getattr(distributed, "DistStoreError" if serves else "DistNetworkError", RuntimeError)
        doing = "waiting for clients on" if serves else "trying to connect to"
        error = kind(f"TCPStore timed out after {seconds:g} seconds {doing} {host}:{port}")
        on_another_thread(seconds, lambda: call.to(connect, self), error)
        distributed.Store.set_timeout(self, timeout)

    distributed.TCPStore.__init__ = patient_connect


class _Unpaused(timedelta):
    """For a loop of torch's that asks whether `elapsed > timeout`."""

    deadline: Deadline

    def __lt__(self, elapsed: timedelta) -> bool:
        return super().__lt__(elapsed) and not self.deadline.remaining()


def patch_barrier(c10d: Any) -> None:
    @replace(c10d, "_store_based_barrier")
    def store_barrier(original: Any, *arguments: Any, **options: Any) -> Any:
        call = Call(arguments, options)
        timeout = call.get(4, "timeout")
        if seconds := allowance(seconds_of(timeout)):
            timeout = _Unpaused(seconds=seconds)
            timeout.deadline = Deadline(seconds)
        call.put(4, "timeout", timeout if ENFORCED else lengthen_delta(timeout))
        return call.to(original)


def patient(store: Any) -> Any:
    """The same store for a caller in C++, whose waits then pass through Python. It needs the GIL for each."""
    return _patient_class()(store)


@functools.cache
def _patient_class() -> Any:
    class PatientStore(sys.modules["torch.distributed"].Store):  # type: ignore[misc]
        def __init__(self, store: Any) -> None:
            super().__init__()
            self._store = store
            self._is_waiting = self._has_waited = False

        def has_waited(self) -> bool:
            """Since the last call."""
            has_waited, self._has_waited = self._has_waited, False
            return has_waited or self._is_waiting

        def _waiting(self, wait: Any, *arguments: Any) -> Any:
            self._is_waiting = True
            try:
                return wait(*arguments)
            finally:
                self._is_waiting, self._has_waited = False, True

        def get(self, key: str) -> Any:
            return self._waiting(self._store.get, key)

        def wait(self, keys: list[str], *timeout: Any) -> None:
            self._waiting(self._store.wait, keys, *map(own_delta, timeout))

    def forward(name: str) -> Any:
        return lambda self, *arguments: getattr(self._store, name)(*arguments)

    for name in ("set", "add", "check", "compare_set", "delete_key", "num_keys"):
        setattr(PatientStore, name, forward(name))
    return PatientStore
