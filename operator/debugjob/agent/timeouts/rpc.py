"""Timeouts of torch.distributed.rpc."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import sys
import time
from datetime import timedelta
from typing import Any

from . import stores
from .deadlines import ENFORCED, Alarm, Deadline, allowance, lengthen, on_another_thread, retrying, ring_aside, watchdog
from .patching import replace

_UNSET = -1.0
_SCAN_SECONDS = 0.5
_default_seconds = 60.0  # the program's own rpc_timeout
_devices: list[Any] = []
_store: object = None  # C++ holds only its own half of a store written in Python
_never_created: set[str] = set()  # RRefs whose rpc.remote() timed out
# A future to fail, when its call began, and its timeout. A plain tuple, since one is made for every RPC.
_calls: dict[int, tuple[Any, float, float]] = {}
_keys = itertools.count()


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


def _fail(future: Any, seconds: float) -> None:
    """As in torch's futures, a failure is a value that raises when it is read."""
    internal = sys.modules["torch.distributed.rpc.internal"]
    future._set_unwrap_func(internal._handle_exception)
    with contextlib.suppress(RuntimeError):  # the reply came this instant
        future.set_result(internal.RemoteException(_timed_out(seconds), RuntimeError))


def _judge(key: int) -> float | None:
    call = _calls.get(key)
    if call is None:
        return None
    future, began, seconds = call
    left = Deadline(seconds, began).remaining()
    if not left and _calls.pop(key, None) is not None:
        ring_aside(lambda: _fail(future, seconds))
    return left or None


def _scan() -> float:
    return min([_SCAN_SECONDS, *filter(None, map(_judge, list(_calls)))])


def _judge_sooner(key: int, seconds: float) -> None:
    watchdog.add(functools.partial(_judge, key), seconds)


def _bounded(reply: Any, seconds: float | None) -> Any:
    """A future that fails at the deadline. torch's own cannot be completed early: the reply would break its agent."""
    if seconds is None:
        return reply
    internal = sys.modules["torch.distributed.rpc.internal"]
    bounded, key = type(reply)(_devices), next(_keys)
    bounded._set_unwrap_func(internal._handle_exception)
    reply._set_unwrap_func(_as_it_is)
    _calls[key] = bounded, time.monotonic(), seconds
    if seconds < _SCAN_SECONDS:
        _judge_sooner(key, seconds)
    _when_done(reply, functools.partial(_pass_on, key))
    return bounded


def _pass_on(key: int, reply: Any) -> None:
    call = _calls.pop(key, None)
    if call is None:
        return
    try:
        value = reply.value()
    except Exception as error:
        # The value is what a caller further on gets, if a handler returns this future.
        internal = sys.modules["torch.distributed.rpc.internal"]
        value = internal.RemoteException(str(error).encode("unicode_escape").decode(), RuntimeError)
        call[0]._set_unwrap_func(functools.partial(_raise, type(error), error.args))
    call[0].set_result(value)


def patch_calls(api: Any) -> None:
    invoke, remote = api._invoke_rpc, api.remote
    to_here, get_type = api.PyRRef.to_here, api.PyRRef._get_type

    collect, synchronous = sys.modules["torch"]._C._collect_all, api.RPCExecMode.SYNC
    known = functools.lru_cache(64)(lambda timeout: (lengthen(timeout), allowance(timeout)))

    @functools.wraps(invoke)
    def patient_invoke(
        to: Any, func: Any, rpc_type: Any, args: Any = None, kwargs: Any = None, rpc_timeout: float = _UNSET
    ) -> Any:
        lengthened, seconds = known(_default_seconds if rpc_timeout == _UNSET else rpc_timeout)
        reply = invoke(to, func, rpc_type, args, kwargs, lengthened)
        if seconds is None or rpc_type is not synchronous:
            return _bounded(reply, seconds)
        # C++ opens this gate, so no Python runs on the reply's thread. Unlike the reply, it may be failed early.
        gate, key = collect([reply]), next(_keys)
        _calls[key] = gate, time.monotonic(), seconds
        if seconds < _SCAN_SECONDS:
            _judge_sooner(key, seconds)
        try:
            gate.wait()
        finally:
            _calls.pop(key, None)
        return reply

    @functools.wraps(remote)
    def patient_remote(to: Any, func: Any, args: Any = None, kwargs: Any = None, timeout: float = _UNSET) -> Any:
        rref = remote(to, func, args, kwargs, lengthen(_own(timeout)))
        if seconds := allowance(_own(timeout)):
            name = str(rref)
            alarm = Alarm(Deadline(seconds), lambda: _never_created.add(name))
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
        future = _bounded(get_type(rref, lengthen(_own(timeout)), False), allowance(_own(timeout)))
        return future.wait() if blocking else future

    @replace(api, "_reset_current_rpc_agent")
    def reset(original: Any) -> None:
        global _store
        original()
        _store = None  # or its port would stay taken

    api._invoke_rpc, api.remote = patient_invoke, patient_remote
    api.PyRRef.to_here = patient_to_here
    api.PyRRef._get_type = patient_get_type


def _let_callbacks_finish(rpc: Any) -> None:
    """Without rpc.shutdown(), a thread of torch's that is in our callback when Python ends aborts the process."""
    if rpc._is_current_rpc_agent_set():
        patience = time.monotonic() + 1
        while (_calls or watchdog.has_alarms()) and time.monotonic() < patience:
            time.sleep(0.005)
        time.sleep(0.05)  # the callback's way out needs the GIL too


def patch_agent(rpc: Any) -> None:
    if not rpc.is_available():
        return
    if ENFORCED:
        atexit.register(_let_callbacks_finish, rpc)
    initialize = rpc._init_rpc_backend

    def patient_initialize(backend: Any, store: Any, name: str, rank: int, world_size: Any, options: Any) -> None:
        global _default_seconds, _devices, _store
        _default_seconds = options.rpc_timeout
        options.rpc_timeout = lengthen(_default_seconds)
        if not _default_seconds:  # no timeout to RPC, but no time at all to a store
            store.set_timeout(timedelta(seconds=options.rpc_timeout))
        if ENFORCED:
            store = _store = stores.patient(store)  # the agent waits on it in C++, as it starts and as it ends
            watchdog.add(_scan, _SCAN_SECONDS)
        try:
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


def _awaits_no_reply() -> bool:
    """Only the RPCs of a backward pass have a timeout, and not what it computes here."""
    with contextlib.suppress(AttributeError, LookupError, RuntimeError):
        agent = sys.modules["torch.distributed.rpc"]._get_current_rpc_agent()
        return bool(agent.get_metrics()["agent.client_active_calls"] == "0")
    return False


def patch_autograd(autograd: Any) -> None:
    if not autograd.is_available():
        return
    backward = autograd.backward

    @functools.wraps(backward)
    def patient_backward(*arguments: Any, **options: Any) -> Any:
        seconds = allowance(_default_seconds)
        if seconds is None:
            return backward(*arguments, **options)
        error = RuntimeError(_timed_out(seconds))
        return on_another_thread(seconds, lambda: backward(*arguments, **options), error, _awaits_no_reply)

    autograd.backward = patient_backward
