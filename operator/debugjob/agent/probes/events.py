"""The moments of a training step, and which probes each one feeds."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import kernels, steps
from ..counts import counts
from ..identity import identity
from ..looking import purpose
from . import clearing, finiteness, holding, models, readings, rounds, sampling, sends, updates
from .journal import failed, probe
from .progress import now

_NAME = "steps"
_installed: set[str] = set()
# Operators, and the argument that each sends.
_REDUCTIONS = {"allreduce_": 0, "_reduce_scatter_base_": 1}
_OTHER_SENDS = {"reduce_": 0, "gather_": 1, "allgather_": 1, "_allgather_base_": 1, "send": 0}


class _Serializer(NamedTuple):
    module: str
    owner: str  # a class in it, or nothing
    name: str
    position: int  # of the argument that is sent


_SERIALIZERS = (
    _Serializer("torch.distributed.distributed_c10d", "", "_object_to_tensor", 0),
    _Serializer("torch.distributed.rpc.internal", "_InternalRPCPickler", "serialize", 1),
)


_FLOWERS = _Serializer("numpy", "", "save", 1)  # Flower's own functions move with its versions; all call this


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def may_look() -> bool:
    """Not for a debugger's expression, nor where torch is recording what runs."""
    if purpose.runs and purpose.current():
        return False
    if torch._C._len_torch_dispatch_stack() or _NAME in failed or steps.is_walking:
        return False
    return not (torch.cuda._initialized and torch.cuda.is_current_stream_capturing())


def is_watched() -> bool:
    """Of a backward pass or a step. One inside a backward pass belongs to checkpointing, or to a hook."""
    return not _is_in_backward() and may_look()


def has_found_a_nan() -> bool:
    return finiteness.has_found_one()


def _is_first_time(name: str) -> bool:
    is_first = name not in _installed
    _installed.add(name)
    return is_first


@probe(_NAME)
def optimizer_made(optimizer: Any) -> None:
    models.meet(optimizer)
    holding.follow_this_thread()


@probe(_NAME)
def before_forward(inputs: object, is_sync_off: bool) -> None:
    """Of a data-parallel model."""
    now.is_sync_off = is_sync_off
    if now.is_read and may_look():
        sampling.see_inputs(inputs)


@probe(_NAME)
def scaled_by(scaler: Any) -> None:
    scale = scaler._scale if scaler.is_enabled() else None
    if scale is not None and (now.is_read or now.scale is None):
        now.scale = scale.reshape(()).clone()


@probe(_NAME)
def before_backward(outputs: Sequence[Any]) -> None:
    if "reductions" not in _installed and torch.distributed.is_available() and torch.distributed.is_initialized():
        _installed.add("reductions")
        _watch(_REDUCTIONS)
    readings.collect()
    holding.follow_this_thread()
    now.backward_passes += 1
    now.all_backward_passes += 1
    if clearing.is_due():
        clearing.before_backward()
    finiteness.before_backward(outputs)


@probe("collectives")
def _watch(operators: dict[str, int]) -> None:
    kernels.watch(operators, _before_sending)


@probe("collectives")
def _before_sending(tensors: Sequence[Any]) -> None:
    if _is_in_backward():
        if may_look():
            finiteness.before_reduction(tensors)
            now.reductions += 1
    else:
        before_sending(tensors)


def before_sending(value: object) -> None:
    if sends.is_due() and may_look():
        sends.see(value)


def after_backward() -> None:
    finiteness.after_backward()


@probe(_NAME)
def before_update(optimizer: Any) -> None:
    now.step = counts.steps
    readings.collect()
    models.meet(optimizer)
    now.reduces = bool(now.reductions)
    now.has_skipped_sync |= now.is_sync_off
    if not now.reduces and _has_peers():
        rounds.before_update(optimizer)
    finiteness.before_update(optimizer)
    if updates.is_due(optimizer):
        updates.before_update(optimizer)
    if clearing.is_due():
        clearing.before_update(optimizer)
    if now.is_read:
        sampling.before_update(optimizer)
    holding.if_ordered()


def _has_peers() -> bool:
    if _is_first_time("peers"):
        now.has_peers = identity().world_size > 1
    return now.has_peers


@probe(_NAME)
def after_update(optimizer: Any) -> None:
    if not now.reduces and now.has_peers:
        rounds.after_update(optimizer)
        if _is_first_time("sends"):
            _watch_sends()
    if updates.is_under_way():
        updates.after_update(optimizer)
    sampling.after_update(optimizer)
    now.step += 1
    now.backward_passes = now.reductions = 0
    now.loss = None


@probe(rounds.NAME)
def _watch_sends() -> None:
    """Only now, so that a job with no local training pays nothing for it."""
    if torch.distributed.is_available():
        _watch(_OTHER_SENDS)
    for module, owner, name, position in (*_SERIALIZERS, _FLOWERS) if "flwr" in sys.modules else _SERIALIZERS:
        found: Any = sys.modules.get(module)
        found = getattr(found, owner, None) if owner else found
        if hasattr(found, name):
            setattr(found, name, _seeing(getattr(found, name), position))


def _seeing(serialize: Any, position: int) -> Any:
    @functools.wraps(serialize)
    def serialize_seeing(*arguments: Any, **options: Any) -> Any:
        before_sending(arguments[position : position + 1])
        return serialize(*arguments, **options)

    return serialize_seeing
