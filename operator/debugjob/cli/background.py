"""Lets an editor's task start a debug port: the command returns once the port listens, and a child serves it."""

import os
import sys
from collections.abc import Callable


def detach_when_ready() -> Callable[[], None]:
    """Returns in the child only. Until it calls the result, its errors and exit code are the command's."""
    reading, writing = os.pipe()
    child = os.fork()
    if child:
        os.close(writing)
        try:
            is_ready = os.read(reading, 1)
        except KeyboardInterrupt:
            is_ready = b""
        os._exit(0 if is_ready else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(reading)

    def ready() -> None:
        sys.stdout.flush()
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        os.write(writing, b"!")

    return ready
