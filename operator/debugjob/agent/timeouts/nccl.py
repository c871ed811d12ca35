"""NCCL's timeouts: which of them we can keep, and how torch's watchdog ends a process."""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import time
from typing import Any

from ..support import say, start_thread
from .deadlines import end_process
from .patching import is_on, native, setting

_ENDS_THE_PROCESS = ("1", "3")  # values of TORCH_NCCL_ASYNC_ERROR_HANDLING
_DUMP_KEY = "exception_dump"  # in the job's store; torch's monitor on every rank polls it


def is_nccl(backend: Any) -> bool:
    return isinstance(backend, getattr(native(), "ProcessGroupNCCL", ()))


def obstacle() -> str:
    """Why we could not do what torch does at a timeout. All that we can do is end the process."""
    if is_on("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"):
        return "TORCH_NCCL_BLOCKING_WAIT is set"
    handling = setting("TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING", default="3")
    if handling not in _ENDS_THE_PROCESS:
        return f"TORCH_NCCL_ASYNC_ERROR_HANDLING is {handling}"
    return ""


def expire(what: str, seconds: float) -> None:
    end_process(what, seconds, _dump_recorders)


def _dump_recorders() -> None:
    """As torch's watchdog does: ask every rank for its flight recorder, and give them time to write it."""
    if is_on("TORCH_NCCL_DUMP_ON_TIMEOUT", default="1"):
        start_thread(_dump_and_tell_the_others)  # either may block
        time.sleep(4 * int(setting("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", default="15000")) / 1000)


def _dump_and_tell_the_others() -> None:
    c10d = sys.modules["torch.distributed.distributed_c10d"]
    rank = c10d.get_rank() if c10d.is_initialized() else int(setting("RANK", default="0"))
    # Our own monitor would write this too, but only while the store is up.
    with contextlib.suppress(AttributeError, OSError, RuntimeError):
        trace, path = native()._dump_nccl_trace(), f"{_dump_prefix()}{rank}"
        with open(path, "wb") as file:
            file.write(trace)
        say(f"the flight recorder's dump is in {path}")
    with contextlib.suppress(RuntimeError, ValueError):
        store = c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        store.set(_DUMP_KEY, struct.pack("i", rank))


def _dump_prefix() -> str:
    if prefix := setting("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"):
        return prefix
    cache = setting("XDG_CACHE_HOME", default=setting("HOME", default="/tmp") + "/.cache")
    os.makedirs(f"{cache}/torch", exist_ok=True)
    return f"{cache}/torch/comm_lib_trace_rank_"
