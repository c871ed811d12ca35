"""Records the answers to a rank's RPCs, and the requests that it serves."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

import torch

from . import calls, captures, references, tape, values
from .recorder import Recorder
from .tape import Key

_running: set[int] = set()  # requests
_numbering = threading.Lock()


def install(rpc: Any) -> None:
    _patch_joining(rpc)
    _patch_calls(rpc)
    _patch_handlers(rpc.internal)
    references.follow(rpc.RRef)


def _patch_joining(rpc: Any) -> None:
    join, note_workers, gather = rpc._init_rpc_backend, rpc.api._init_rpc_states, rpc.api._all_gather

    def join_recorded(backend: Any, store: Any, name: str, rank: int, world_size: Any, options: Any) -> None:
        if recorder := tape.active():  # first, since a request may come before this returns
            recorder.meet_rank(rank, world_size or rank + 1)
        tape.context.is_aside = True
        try:
            join(backend, store, name, rank, world_size, options)
        finally:
            tape.context.is_aside = False

    def note_workers_recorded(agent: Any) -> None:
        if isinstance(recorder := tape.current, Recorder):
            workers = {worker.name: worker.id for worker in agent.get_worker_infos()}
            with recorder.guarded():
                recorder.put("workers", recorder.next_key(calls.WORKERS), workers=workers)
        note_workers(agent)

    @functools.wraps(gather)
    def gather_recorded(value: object, *arguments: Any, **options: Any) -> Any:
        recorder, perform = tape.active(), functools.partial(gather, value, *arguments, **options)
        if recorder is None or sys._getframe(1).f_code.co_name == "_wait_all_workers":
            return perform()
        return recorder.exchange("RPC gathers", "rpc._all_gather", value, perform)

    rpc._init_rpc_backend, rpc.api._init_rpc_states = join_recorded, note_workers_recorded
    rpc.api._all_gather = gather_recorded


def _patch_calls(rpc: Any) -> None:
    api = rpc.api
    invoke, remote, to_here = api._invoke_rpc, api.remote, api.PyRRef.to_here

    def note(to: Any, function: Any, arguments: Any, options: Any) -> tuple[Recorder, Key] | None:
        recorder = tape.active()
        if recorder is None or calls.is_torchs_own(function):
            return None
        worker = api._to_worker_info(to).name
        name = f"{calls.name_of(function, arguments)} on {worker}"
        return recorder, recorder.call(calls.stream_to(worker), name, (arguments or (), options or {}))

    @functools.wraps(invoke)
    def invoke_recorded(to: Any, func: Any, rpc_type: Any, args: Any = None, kwargs: Any = None, *rest: Any) -> Any:
        noted = note(to, func, args, kwargs)
        try:
            reply = invoke(to, func, rpc_type, args, kwargs, *rest)
        except Exception as error:
            if noted:
                noted[0].put_error(noted[1], error)
            raise
        if noted:
            captures.when_done(reply, reply, functools.partial(_copy_reply, *noted, reply))
        return reply

    @functools.wraps(remote)
    def remote_recorded(to: Any, func: Any, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        note(to, func, args, kwargs)
        return remote(to, func, args, kwargs, *rest, **options)

    @functools.wraps(to_here)
    def to_here_recorded(rref: Any, *arguments: Any, **options: Any) -> Any:
        recorder, perform = tape.active(), functools.partial(to_here, rref, *arguments, **options)
        if recorder is None or rref.is_owner():
            return perform()
        return recorder.exchange(f"RRef on {rref.owner_name()}", "RRef.to_here", None, perform)

    api._invoke_rpc, api.PyRRef.to_here = invoke_recorded, to_here_recorded
    rpc.remote = api.remote = remote_recorded


def _copy_reply(recorder: Recorder, key: Key, reply: Any) -> None:
    try:
        value = reply.value()
    except Exception as error:
        recorder.put_error(key, error)
        return
    with recorder.guarded():
        recorder.put_value("result", key, value, served=recorder.served)


def _patch_handlers(internal: Any) -> None:
    """C++ looks the function up once, in init_rpc."""
    run = internal._run_function

    @functools.wraps(run)
    def run_recorded(request: Any) -> Any:
        recorder = tape.active()
        if recorder is None or not hasattr(request, "func") or calls.is_torchs_own(request.func):
            return run(request)
        number = _begin(recorder, request)
        with tape.serving(number):
            result = run(request)
            with recorder.guarded():
                references.note_result(number, result)
                is_comparable = not isinstance(result, (internal.RemoteException, torch._C.Future))
                key = Key(calls.REQUESTS, number)
                recorder.put_digest("answer", key, result if is_comparable else None, served=recorder.served)
        with _numbering:
            _running.discard(number)
            if not _running and recorder.is_on:
                recorder.at_boundary()
        return result

    internal._run_function = run_recorded


def _begin(recorder: Recorder, request: Any) -> int:
    """Numbered at the last moment, so that the numbers tell the order in which handlers began."""
    pickle = b""
    tensors: list[Any] = []
    with recorder.guarded():
        pickle, tensors = values.pack((request.func, request.args, request.kwargs), references.substitute)
    with _numbering:
        number = recorder.served + 1
        with recorder.guarded():
            name = calls.name_of(request.func, request.args)
            recorder.put("request", Key(calls.REQUESTS, number), tensors, pickle, name=name)
        recorder.served = number
        _running.add(number)
    return number
