"""What the program itself reads from a key-value store. What torch does there to connect is not taped."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from . import tape

_METHODS = (
    *("get", "multi_get", "set", "multi_set", "append", "add", "compare_set", "check", "wait", "barrier"),
    *("delete_key", "num_keys", "list_keys", "queue_push", "queue_pop", "queue_len"),
)
_NOT_THE_PROGRAM = ("_debugjob.", "torch.distributed.")


def patch(distributed: Any) -> None:
    for name in _METHODS:
        if name in vars(distributed.Store):
            setattr(distributed.Store, name, _taping(name, getattr(distributed.Store, name)))


def _taping(name: str, method: Any) -> Any:
    @functools.wraps(method)
    def taped(store: Any, *arguments: Any, **options: Any) -> Any:
        current = tape.active()
        if current is None or str(sys._getframe(1).f_globals.get("__name__")).startswith(_NOT_THE_PROGRAM):
            return method(store, *arguments, **options)
        # A heartbeat's thread keeps no order with the main one. Keys and values often hold a host or a time.
        is_main = threading.current_thread() is threading.main_thread() or tape.context.name != tape.MAIN
        stream = "store" if is_main else f"store on another thread, {name}"
        return current.exchange(stream, f"store.{name}", None, lambda: method(store, *arguments, **options))

    return taped


def connect_to_nobody(distributed: Any) -> None:
    for name in ("TCPStore", "FileStore"):

        def initialize(store: Any, *arguments: Any, **options: Any) -> None:
            distributed.HashStore.__init__(store)
            store.host = store.path = arguments[0] if arguments else options.get("host_name", "")
            store.port = arguments[1] if len(arguments) > 1 else options.get("port", 0)

        setattr(distributed, name, type(name, (distributed.HashStore,), {"__init__": initialize}))
