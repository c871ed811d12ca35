"""Readings of the weights and gradients, as often as a budget of time allows."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import resource
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ...wire.training import Layout, Limits, Reading
from ..looking.storage import is_dtensor
from . import journal, models
from .journal import probe
from .progress import now
from .readings import bit_sum, digest, finite, floats, is_on_host, later, local, norms

_BUDGET = 0.002  # of the time
_READINGS_A_DOUBLING = 8  # at least, so that a short run is seen well
_SHORTEST_STRIDE_ON_A_DEVICE = 32  # whose time the host cannot see
_MOST_GROUPS = 64
_MOST_INPUTS = 32
_NAME = "weights and gradients"


@dataclass
class _State:
    read_step: int = 0
    read_at: float = 0
    cost: float = 0  # of the reading that is under way
    stride: int = 1
    layout: str = ""
    layout_of: object = None
    inputs: list[Any] = field(default_factory=list)
    has_other_inputs: bool = False  # than tensors and numbers; they may differ where those do not
    gradients: list[Any] = field(default_factory=list)  # a digest's sums
    gradient_norms: list[Any] = field(default_factory=list)


_state = _State()


@probe(_NAME)
def see_inputs(inputs: object) -> None:
    leaves = [leaf for leaf in tree_leaves(inputs) if leaf is not None and not isinstance(leaf, (int, float))]
    tensors = [tensor for tensor in map(local, leaves) if tensor is not None]
    _state.has_other_inputs |= len(tensors) < len(leaves)
    _state.inputs += map(bit_sum, tensors[: _MOST_INPUTS - len(_state.inputs)])


@probe(_NAME)
def before_update(optimizer: Any) -> None:
    began = time.perf_counter()
    gradients = floats(parameter.grad for parameter in models.parameters_of(optimizer))
    _state.gradients = list(map(bit_sum, gradients[:1] + gradients[-2:]))
    _state.gradient_norms = norms(gradients)
    _state.cost += time.perf_counter() - began


@probe(_NAME)
def after_update(optimizer: Any) -> None:
    if now.is_read:
        began = time.perf_counter()
        seconds = (began - _state.read_at) / (now.step - _state.read_step) if _state.read_step else 0
        is_on_device = _read(optimizer, seconds)
        _state.read_step, _state.read_at = now.step, time.perf_counter()
        _state.stride = _stride(_state.cost + _state.read_at - began, seconds, is_on_device)
        _state.cost, _state.inputs, _state.gradients, _state.gradient_norms = 0, [], [], []
    now.is_read = (now.step + 1) % _state.stride == 0


def _stride(cost: float, seconds: float, is_on_device: bool) -> int:
    """A power of two, so that ranks meet at some steps without agreeing on any."""
    wanted = max(cost / max(seconds, 1e-6) / _BUDGET, _SHORTEST_STRIDE_ON_A_DEVICE if is_on_device else 1)
    longest = max(now.step // _READINGS_A_DOUBLING, 1)
    return int(min(2 ** math.ceil(math.log2(wanted)), 2 ** int(math.log2(longest))))


def _read(optimizer: Any, seconds: float) -> bool:
    parameters, weights = [], []
    for parameter in models.held():
        if parameter.requires_grad and (values := floats([parameter])):
            parameters.append(parameter)
            weights += values
    if not weights:
        journal.turn_off(_NAME, "the parameters are of a kind, or on a device, that it cannot read")
        return False
    if not _state.read_step:
        journal.write(_limits(weights[0]))
    rate = optimizer.param_groups[0].get("lr")
    reading = Reading(
        now.step,
        round(time.time(), 3),
        _layout(parameters),
        weights="",
        seconds=round(seconds, 6),
        learning_rate=finite(rate) if isinstance(rate, (int, float)) else None,
        memory_bytes=_anonymous_bytes(),
        device_bytes=torch.cuda.memory_allocated(weights[0].device) if weights[0].is_cuda else 0,
        has_skipped_sync=now.has_skipped_sync,
    )
    parts = {
        "sums": list(map(bit_sum, weights)),
        "weight_norms": norms(weights),
        "gradients": _state.gradients,
        "gradient_norms": _state.gradient_norms,
        "inputs": [] if _state.has_other_inputs else _state.inputs,
        "loss": [] if now.loss is None else [now.loss],
        "scale": [] if now.scale is None else [now.scale],
    }
    sizes = {name: len(part) for name, part in parts.items()}
    later([tensor for part in parts.values() for tensor in part], lambda values: _write(reading, sizes, values))
    return not is_on_host(weights[0])


def _group_size(count: int) -> int:
    return math.ceil(count / _MOST_GROUPS)


@probe(_NAME)
def _write(reading: Reading, sizes: dict[str, int], values: list[Any]) -> None:
    remaining = iter(values)
    parts = {name: [next(remaining) for _ in range(size)] for name, size in sizes.items()}
    sums, size = parts["sums"], _group_size(len(parts["sums"]))
    reading = dataclasses.replace(
        reading,
        weights="".join(digest(sums[first : first + size]) for first in range(0, len(sums), size)),
        gradients=digest(parts["gradients"] + parts["gradient_norms"]) if any(parts["gradients"]) else "",
        inputs=digest(parts["inputs"]) if parts["inputs"] else "",
        loss=finite(parts["loss"][0] / (math.prod(parts["scale"]) or math.nan)) if parts["loss"] else None,
        gradient_norm=finite(math.hypot(*parts["gradient_norms"])) if parts["gradient_norms"] else None,
        weight_norm=finite(math.hypot(*parts["weight_norms"])),
    )
    journal.write(reading)


def _layout(parameters: list[Any]) -> str:
    models.look_for_models()
    identity = [*map(id, parameters), *map(id, models.roots())], list(map(models.keeps_copies_equal, models.wrappers()))
    if (identity, now.is_behind) == _state.layout_of:
        return _state.layout
    known, copies, size = models.names(), models.copies(parameters), _group_size(len(parameters))
    if now.is_behind:
        copies = [""] * len(parameters)
    firsts = range(0, len(parameters), size)
    layout = Layout(
        key="",
        names=tuple(known.get(id(parameters[first]), f"parameter {first}") for first in firsts),
        copies=tuple(copies[first] if len(set(copies[first : first + size])) == 1 else "" for first in firsts),
        group_size=size,
        data_group=models.data_group(),
        is_sharded=any(is_dtensor(one) or getattr(one, "_fsdp_flattened", False) for one in parameters),
    )
    if digest(layout) != _state.layout:
        _state.layout = digest(layout)
        journal.write(dataclasses.replace(layout, key=_state.layout, place=journal.users_line()))
    _state.layout_of = identity, now.is_behind
    return _state.layout


def _anonymous_bytes() -> int:
    """Without mapped files, which the kernel takes back. 0 where there is no /proc."""
    try:
        with open("/proc/self/statm") as file:
            resident, shared = map(int, file.read().split()[1:3])
    except OSError:
        return 0
    return (resident - shared) * resource.getpagesize()


def _limits(weight: Any) -> Limits:
    most = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            most = min(most, int(Path("/sys/fs/cgroup", file).read_text()))
    sharers = os.environ.get("LOCAL_WORLD_SIZE", "")
    on_device = torch.cuda.get_device_properties(weight.device).total_memory if weight.is_cuda else 0
    return Limits(most // max(int(sharers), 1) if sharers.isdecimal() else most, on_device)
