"""Stacks that need neither the GIL nor a live interpreter: faulthandler's."""

from __future__ import annotations

import _signal
import faulthandler
import os

from ...wire import environment

_descriptors: list[int] = []


def arm(run_dir: str) -> None:
    """The sidecar may be another user in another process namespace, so it cannot signal us. But when it writes
    to a FIFO of ours, the kernel does. SIGURG is ignored by default, so one that comes late is harmless.
    """
    import fcntl

    while _descriptors:  # a parent's
        os.close(_descriptors.pop())
    stem = os.path.join(run_dir, str(os.getpid()))
    try:
        _descriptors.append(os.open(stem + environment.STACKS_SUFFIX, os.O_CREAT | os.O_WRONLY | os.O_APPEND))
        os.fchmod(_descriptors[0], 0o644)
        faulthandler.register(_signal.SIGURG, _descriptors[0], all_threads=True)
        if hasattr(fcntl, "F_SETSIG"):
            if not os.path.exists(stem + environment.BELL_SUFFIX):
                os.mkfifo(stem + environment.BELL_SUFFIX)
            # For writing too, or the sidecar's closing it would ring as well.
            _descriptors.append(bell := os.open(stem + environment.BELL_SUFFIX, os.O_RDWR))
            os.fchmod(bell, 0o622)
            fcntl.fcntl(bell, fcntl.F_SETSIG, _signal.SIGURG)
            fcntl.fcntl(bell, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(bell, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    except OSError:
        pass  # only this way of reading stacks is lost


def log_fatal_signals() -> None:
    """A crash in native code then leaves its Python line in the log."""
    if not faulthandler.is_enabled():
        faulthandler.enable(2)
