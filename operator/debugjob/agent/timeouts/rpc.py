"""Timeouts of torch.distributed.rpc."""

from __future__ import annotations

import atexit
import functools
import sys
import time
from typing import Any

from .deadlines import ENFORCED, Alarm, allowance, lengthen, on_another_thread, or_end_process, retrying, watchdog

_UNSET = -1.0
_default_seconds = 60.0  # the program's own rpc_timeout
_devices: list[Any] = []
_never_created: set[str] = set()  # RRefs whose rpc.remote() timed out


def _own(timeout: float) -> float:
    return _default_seconds if timeout == _UNSET else timeout


def _timed_out(seconds: float) -> str:
    return f"RPCErr:1:RPC ran for more than set timeout ({seconds * 1000:.0f} ms) and will now be marked with an error"


def _when_done(future: Any, callback: Any) -> None:
    add = sys.modules["torch"]._C.Future.add_done_callback
    getattr(add, "__wrapped__", add)(future, callback)  # there is no user code in it to follow


def _as_it_is(value: object) -> None:
    pass


def _raise(kind: type[Exception], arguments: tuple[object, ...], value: object) -> None:
    raise kind(*arguments)


def _bounded(reply: Any, timeout: float) -> Any:
    """A future that fails at the deadline. torch's own cannot be completed early: the reply would break its agent."""
    seconds = allowance(timeout)
    if seconds is None:
        return reply
    internal = sys.modules["torch.distributed.rpc.internal"]
    bounded = type(reply)(_devices)
    # As in torch's, a failure is a value that raises when it is read.
    bounded._set_unwrap_func(internal._handle_exception)
    reply._set_unwrap_func(_as_it_is)
    alarm = Alarm(seconds, lambda: bounded.set_result(internal.RemoteException(_timed_out(seconds), RuntimeError)))

    def pass_on(done: Any) -> None:
        if alarm.cancel():
            try:
                value = done.value()
            except Exception as error:
                # The value is what a caller further on gets, if a handler returns this future.
                value = internal.RemoteException(str(error).encode("unicode_escape").decode(), RuntimeError)
                bounded._set_unwrap_func(functools.partial(_raise, type(error), error.args))
            bounded.set_result(value)

    _when_done(reply, pass_on)
    return bounded


def patch_calls(api: Any) -> None:
    invoke, remote = api._invoke_rpc, api.remote
    to_here, get_type = api.PyRRef.to_here, api.PyRRef._get_type

    @functools.wraps(invoke)
    def patient_invoke(
        to: Any, func: Any, rpc_type: Any, args: Any = None, kwargs: Any = None, rpc_timeout: float = _UNSET
    ) -> Any:
        timeout = _own(rpc_timeout)
        return _bounded(invoke(to, func, rpc_type, args, kwargs, lengthen(timeout)), timeout)

    @functools.wraps(remote)
    def patient_remote(to: Any, func: Any, args: Any = None, kwargs: Any = None, timeout: float = _UNSET) -> Any:
        rref = remote(to, func, args, kwargs, lengthen(_own(timeout)))
        if seconds := allowance(_own(timeout)):
            name = str(rref)
            alarm = Alarm(seconds, lambda: _never_created.add(name))
            _when_done(rref._get_future(), lambda _: alarm.cancel())
        return rref

    @functools.wraps(to_here)
    def patient_to_here(rref: Any, timeout: float = _UNSET) -> Any:
        if _never_created and str(rref) in _never_created:
            raise RuntimeError("RRef creation via rpc.remote() timed out, and it may not exist on its owner.")
        seconds = allowance(_own(timeout))
        if seconds is None:
            return to_here(rref, lengthen(_own(timeout)))
        return retrying(seconds, lambda left: to_here(rref, left), "more than set timeout")

    @functools.wraps(get_type)
    def patient_get_type(rref: Any, timeout: float = _UNSET, blocking: bool = True) -> Any:
        future = _bounded(get_type(rref, lengthen(_own(timeout)), False), _own(timeout))
        return future.wait() if blocking else future

    api._invoke_rpc, api.remote = patient_invoke, patient_remote
    api.PyRRef.to_here = patient_to_here
    api.PyRRef._get_type = patient_get_type


def _let_callbacks_finish(rpc: Any) -> None:
    """Without rpc.shutdown(), a thread of torch's that is in our callback when Python ends aborts the process."""
    if rpc._is_current_rpc_agent_set():
        patience = time.monotonic() + 1
        while watchdog.has_alarms() and time.monotonic() < patience:
            time.sleep(0.005)
        time.sleep(0.05)  # the callback's way out needs the GIL too


def patch_agent(rpc: Any) -> None:
    if not rpc.is_available():
        return
    if ENFORCED:
        atexit.register(_let_callbacks_finish, rpc)
    initialize = rpc._init_rpc_backend

    def patient_initialize(backend: Any, store: Any, name: str, rank: int, world_size: Any, options: Any) -> None:
        global _default_seconds, _devices
        _default_seconds = options.rpc_timeout
        options.rpc_timeout = lengthen(_default_seconds)
        try:
            with or_end_process("init_rpc", _default_seconds):
                initialize(backend, store, name, rank, world_size, options)
        finally:
            options.rpc_timeout = _default_seconds
        agent = rpc._get_current_rpc_agent()
        _devices = list(agent._get_backend_options().devices) if hasattr(agent, "_get_backend_options") else []

    def set_default(seconds: float) -> None:
        global _default_seconds
        _default_seconds = seconds

    rpc._init_rpc_backend = patient_initialize
    rpc._set_rpc_timeout = set_default
    rpc.get_rpc_timeout = rpc.api.get_rpc_timeout = lambda: _default_seconds


def patch_autograd(autograd: Any) -> None:
    if not autograd.is_available():
        return
    backward = autograd.backward

    @functools.wraps(backward)
    def patient_backward(*arguments: Any, **options: Any) -> Any:
        seconds = allowance(_default_seconds)
        if seconds is None:
            return backward(*arguments, **options)
        return on_another_thread(seconds, lambda: backward(*arguments, **options), RuntimeError(_timed_out(seconds)))

    autograd.backward = patient_backward
