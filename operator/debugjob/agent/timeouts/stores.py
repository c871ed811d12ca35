"""Timeouts of torch.distributed's key-value stores, on which rendezvous and torchelastic's barriers rest."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from .deadlines import allowance, lengthen_delta, on_another_thread, retrying

_DEFAULT = timedelta(seconds=300)
_TIMEOUT_ARGUMENT = 4  # of TCPStore


def patch(distributed: Any) -> None:
    if not distributed.is_available():
        return
    store = distributed.Store
    wait, get, set_timeout, connect = store.wait, store.get, store.set_timeout, distributed.TCPStore.__init__

    def patient_wait(self: Any, keys: list[str], timeout: timedelta | None = None) -> None:
        timeout = self.timeout if timeout is None else timeout
        seconds = allowance(timeout.total_seconds())
        if seconds is None:
            wait(self, keys, lengthen_delta(timeout))
        else:
            retrying(seconds, lambda left: wait(self, keys, timedelta(seconds=left)), "timeout")

    def patient_get(self: Any, key: str) -> Any:
        if type(self).__module__.startswith("torch"):  # a store written in Python has its own idea of waiting
            patient_wait(self, [key])
        return get(self, key)

    def patient_connect(self: Any, *arguments: Any, **options: Any) -> None:
        given = list(arguments)
        if len(given) > _TIMEOUT_ARGUMENT:
            timeout = given[_TIMEOUT_ARGUMENT] = lengthen_delta(given[_TIMEOUT_ARGUMENT])
        else:
            timeout = options["timeout"] = lengthen_delta(options.get("timeout", _DEFAULT))
        seconds = allowance(timeout.total_seconds()) if isinstance(timeout, timedelta) else None
        if seconds is None:
            connect(self, *given, **options)
            return
        host, port = [*given, options.get("host_name"), options.get("port")][:2]
        serves = given[3] if len(given) > 3 else options.get("is_master")
        kind = getattr(distributed, "DistStoreError" if serves else "DistNetworkError", RuntimeError)
        doing = "waiting for clients on" if serves else "trying to connect to"
        error = kind(f"TCPStore timed out after {seconds:g} seconds {doing} {host}:{port}")
        on_another_thread(seconds, lambda: connect(self, *given, **options), error)

    store.wait, store.get = patient_wait, patient_get
    store.set_timeout = lambda self, timeout: set_timeout(self, lengthen_delta(timeout))
    distributed.TCPStore.__init__ = patient_connect
