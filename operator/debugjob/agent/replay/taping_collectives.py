"""Records collectives, sends and receives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from . import captures, collectives, tape
from .collectives import Call
from .recorder import Recorder
from .tape import Key

_receives: dict[int, Key] = {}  # by the id of their work
_coalesced: dict[Any, list[Callable[[], Any]]] = {}  # by group: copies that wait for the end of a batch on NCCL


class _WorkWithNoFuture(Work):  # type: ignore[misc]
    """gloo's reduce-scatter finishes inside `wait`, which C++ may be the one to call."""

    alive: set[Any] = set()  # noqa: RUF012  # C++ holds only its own half

    def __init__(self, work: Any, copy: Callable[[], Any]) -> None:
        super().__init__()
        self._work, self._capture = work, captures.Capture(copy)
        self.alive.add(self)

    def wait(self, *timeout: Any, **options: Any) -> bool:
        result = self._work.wait(*timeout, **options)
        self._capture.make()
        self.alive.discard(self)
        return bool(result)

    def is_completed(self) -> bool:
        return bool(self._work.is_completed())


def install() -> None:
    collectives.intercept(_perform)
    captures.patch_waits(_note_error)
    _follow_coalescing()


def _note_error(work: Any, error: Exception) -> None:
    if (key := _receives.pop(id(work), None)) and (recorder := tape.active()):
        recorder.put_error(key, error)


def _perform(describe: Callable[[], Call], proceed: Callable[[], Any]) -> Any:
    recorder: Recorder | None = tape.active()
    key = None
    if recorder is not None:
        with recorder.guarded():
            call = describe()
            key = recorder.call(call.stream, call.name, None if call.is_of_objects else call.sent)
    if recorder is None or key is None:
        return proceed()
    try:
        result = proceed()
    except RuntimeError as error:
        recorder.put_error(key, error)
        raise
    if not call.is_send:
        with recorder.guarded():
            return _await_answer(recorder, key, call, result)
    return result


def _await_answer(recorder: Recorder, key: Key, call: Call, result: Any) -> Any:
    boxed = result[-1] if call.returns == 2 else result
    work = None if boxed is None else Work.unbox(boxed)
    future = _future_of(work)

    def copy() -> Any:
        with recorder.guarded():
            try:
                if future is not None:
                    future.value()
            except RuntimeError as error:
                return recorder.put_error(key, error)
            _receives.pop(id(work), None)
            facts = {"source": work._source_rank()} if call.is_from_anyone and work is not None else {}
            facts |= {"steers": True} if call.may_steer else {}
            return recorder.put("result", key, collectives.parts_of(call.filled), served=recorder.served, **facts)
        return None

    if call.group in _coalesced:
        _coalesced[call.group].append(copy)
    elif work is None:  # NCCL has queued it on the current stream, as it will the copy
        copy()
    elif future is not None:
        captures.when_done(work, future, copy)
        if torch._C._current_graph_task_id() != -1:
            _settle_after_backward()
    elif call.is_receive:
        _receives[id(work)] = key
        captures.when_waited_for(work, copy)
    else:
        ours = _WorkWithNoFuture(work, copy).boxed()
        return (result[0], ours) if call.returns == 2 else ours
    return result


def _future_of(work: Any) -> Any:
    try:
        return work.get_future() if work is not None else None
    except RuntimeError:
        return None


def _settle_after_backward() -> None:
    """DDP waits in a callback that it has yet to queue. One that is queued by a callback comes after that."""
    queue = torch.autograd.Variable._execution_engine.queue_callback
    queue(functools.partial(queue, captures.settle_collectives))


def _follow_coalescing() -> None:
    start, end = ProcessGroup._start_coalescing, ProcessGroup._end_coalescing

    def start_followed(group: Any, *arguments: Any, **options: Any) -> None:
        start(group, *arguments, **options)
        _coalesced[group.group_name] = []

    def end_followed(group: Any, *arguments: Any, **options: Any) -> Any:
        copies, work = _coalesced.pop(group.group_name, []), end(group, *arguments, **options)

        def copy_all() -> None:
            for copy in copies:
                copy()

        if work is None:
            copy_all()
        else:
            captures.when_waited_for(work, copy_all)
        return work

    ProcessGroup._start_coalescing, ProcessGroup._end_coalescing = start_followed, end_followed
