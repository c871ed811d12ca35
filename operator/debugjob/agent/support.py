"""Ways to act inside someone else's process without being noticed by it."""

from __future__ import annotations

import _signal
import _thread
import os

from ..wire.environment import DEBUG_LOG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec

    Arguments = ParamSpec("Arguments")

AGENT_DIR = os.path.dirname(os.path.abspath(__file__))
IS_LOGGING = os.environ.get(DEBUG_LOG, "0") not in ("", "0")
own_threads: set[int] = set()
_pending_calls: dict[object, object] = {}


def say(message: str) -> None:
    """Write to the process's log, whatever has become of sys.stderr."""
    try:
        os.write(2, f"debugjob: {message}\n".encode(errors="replace"))
    except OSError:
        pass


def log(message: str) -> None:
    """For a report of a bug in DebugJob. Not with `logging`, which is the program's to set up."""
    if IS_LOGGING:
        import time

        say(f"agent {os.getpid()} {time.strftime('%X')} {message}")


def log_error(doing: str) -> None:
    """The one in hand."""
    if IS_LOGGING:
        import traceback

        log(f"an error in {doing}:\n{traceback.format_exc()}")


_is_dynamo_compiling: Callable[[], bool] = bool


def adopt_dynamos_test(compiler: object) -> None:
    global _is_dynamo_compiling
    _is_dynamo_compiling = getattr(compiler, "is_dynamo_compiling", bool)


def is_being_compiled() -> bool:
    """True only to Dynamo, as it reads a wrapper of ours. The wrapper must then do nothing but call through."""
    return _is_dynamo_compiling()


def survives_errors(function: Callable[Arguments, object]) -> Callable[Arguments, None]:
    """For our code on the program's threads."""

    def surviving(*arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        try:
            function(*arguments, **options)
        except Exception as error:
            say(f"an internal error, which leaves the program running: {error!r}")
            log_error("a hook")

    return surviving


def start_thread(function: Callable[[], object]) -> None:
    """Start a thread that `threading` does not list, since programs count and join what it lists."""

    def run() -> None:
        own_threads.add(_thread.get_ident())
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            survives_errors(function)()
        finally:
            own_threads.discard(_thread.get_ident())

    _thread.start_new_thread(run, ())


def call_on_main_thread(function: Callable[[], object]) -> None:
    """Have the main thread call `function` as soon as it runs Python code again."""
    import ctypes

    def run(_: object) -> int:
        survives_errors(function)()  # returning -1 would raise the error in the user's code
        return 0

    if function not in _pending_calls:  # a callback must outlive its call, so each is made once and kept
        _pending_calls[function] = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(run)
    ctypes.pythonapi.Py_AddPendingCall(_pending_calls[function], None)
