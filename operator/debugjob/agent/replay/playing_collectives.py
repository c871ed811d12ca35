"""Answers collectives, sends and receives from the tape, on groups that connect to nobody."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import Work

from ...wire.recording import Header
from .. import steps
from . import collectives, tape, values
from .collectives import Call
from .player import Player
from .tape import Key


@dataclass
class _Receive:
    work: Any  # kept, so that the program is handed the same object
    finish: Callable[[], int]


_receives: dict[int, _Receive] = {}  # not yet waited for, by the id of their work
_sources: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def done(value: object) -> Any:
    future = torch.futures.Future()
    future.set_result(value)
    return future


def install(header: Header) -> None:
    _connect_to_nobody(torch.distributed.distributed_c10d, header)
    _patch_work()
    collectives.intercept(_perform)
    torch.distributed.distributed_c10d._unpickler = _ObjectUnpickler


class _ObjectUnpickler(values.Unpickler):
    def load(self) -> Any:
        player: Any = tape.current
        with player.reading():
            return super().load()


def _connect_to_nobody(c10d: Any, header: Header) -> None:
    __import__("torch.testing._internal.distributed.fake_pg")
    create = c10d._new_process_group_helper

    def meet_nobody(url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Any:
        yield torch.distributed.HashStore(), *((header.rank, header.world_size) if rank < 0 else (rank, world_size))

    @functools.wraps(create)
    def create_alone(size: int, rank: int, ranks: Any, backend: Any, *arguments: Any, **options: Any) -> Any:
        options = {**options, "backend_options": None, "device_id": None}
        group, store = create(size, rank, ranks, c10d.Backend.FAKE, *arguments, **options)
        if group in c10d._world.pg_map:  # programs branch on these
            c10d._world.pg_map[group] = backend, store
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
        return group, store

    c10d.rendezvous, c10d._new_process_group_helper = meet_nobody, create_alone
    c10d._store_based_barrier = lambda *_, **__: None


def _patch_work() -> None:
    wait = Work.wait

    def wait_for_the_tape(work: Any, timeout: object = None) -> Any:
        if receive := _receives.pop(id(work), None):
            _sources[work] = receive.finish()
        return wait(work)  # this kind of work takes no timeout

    Work.wait = wait_for_the_tape
    Work._source_rank = Work.source_rank = lambda work: _sources[work]


def _perform(describe: Callable[[], Call], proceed: Callable[[], Any]) -> Any:
    player: Player | None = tape.active()
    if player is None:
        raise RuntimeError("a replay has no peers, so only the program's own calls can be answered")
    call = describe()
    key = player.call(call.stream, call.name, call.sent, is_compared=not call.is_of_objects)
    work = torch._C._distributed_c10d._create_work_from_future(done(call.filled or call.sent))
    finish = functools.partial(_finish, player, key, call)
    if steps.is_walking:
        _walk(call, finish, work)
    elif call.is_receive:
        # Its answer may lie far ahead, or never have come. If it is at hand, C++ may be the one to wait.
        answer = player.find("result", key, is_near=True)
        if answer is not None and "error" not in answer.head:
            finish = functools.partial(int, finish())
        _receives[id(work)] = _Receive(work, finish)
    elif not call.is_send:
        answer = player.find("result", key)
        if (answer is None or "error" in answer.head) and torch._C._current_graph_task_id() != -1:
            # The rank did not wait for it here, and may have crashed before it did.
            torch.autograd.Variable._execution_engine.queue_callback(finish)
        else:
            finish()
    if call.returns == 2:
        return call.output, work.boxed()
    return work.boxed() if call.returns else None


def _walk(call: Call, finish: Callable[[], int], work: Any) -> None:
    if call.may_steer and call.is_receive:
        _receives[id(work)] = _Receive(work, finish)
    elif call.may_steer:
        finish()
    elif not call.name.startswith(("all_reduce", "reduce(", "broadcast")):  # those hold this rank's own values
        for tensor in call.filled:
            tensor.data.zero_()


def _finish(player: Player, key: Key, call: Call) -> int:
    answer = player.result(key, call.name)
    with player.reading():
        collectives.fill(call.filled, player.tensors(answer))
    return int(answer.head.get("source", 0))
