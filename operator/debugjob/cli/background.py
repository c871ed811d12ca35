"""Lets an editor's task start a debug port: the command returns once the port listens, and a child serves it.

The child is the same command started anew, since Windows has no fork, and macOS's libraries may crash after one.
"""

import os
import subprocess
import sys
from collections.abc import Callable

_IS_CHILD = "_DEBUGJOB_IN_BACKGROUND"
_READY = b"debugjob-is-ready\n"


def detach_when_ready() -> Callable[[], None]:
    """Returns in the child only. Until it calls the result, its errors and exit code are the command's."""
    if not os.environ.pop(_IS_CHILD, ""):
        sys.exit(_await_child())

    def ready() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(2, _READY)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)

    return ready


def _await_child() -> int:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "debugjob", *sys.argv[1:]],
        env={**os.environ, _IS_CHILD: "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert child.stderr
    try:
        for line in child.stderr:
            if line.strip() == _READY.strip():
                return 0
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()
    except KeyboardInterrupt:
        child.terminate()
    return child.wait()
