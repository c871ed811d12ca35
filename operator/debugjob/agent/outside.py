"""Stacks that need neither the GIL nor a live interpreter: faulthandler's."""

from __future__ import annotations

import _signal
import _thread
import faulthandler
import os
import sys

from ..wire import environment

_F_SETOWN_EX, _F_OWNER_TID = 15, 0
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
            fcntl.fcntl(bell, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    except OSError:
        pass  # only this way of reading stacks is lost


def take_the_signal() -> None:
    """Called by our own thread. On one of the program's, the signal would cut short a native sleep or poll."""
    import fcntl

    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGURG])
    for bell in _descriptors[1:]:
        owner = b"".join(number.to_bytes(4, sys.byteorder) for number in (_F_OWNER_TID, _thread.get_native_id()))
        try:
            fcntl.fcntl(bell, _F_SETOWN_EX, owner)
        except OSError:  # the program has closed descriptors that are not its own
            return


def log_fatal_signals() -> None:
    """A crash in native code then leaves its Python line in the log."""
    if not faulthandler.is_enabled():
        faulthandler.enable(2)
