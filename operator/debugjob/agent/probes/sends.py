"""Finds a model's update among what a rank sends: one flat tensor, or tensors with the parameters' shapes in order."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from . import journal, rounds
from .journal import probe
from .progress import now
from .readings import floats, later

_DEEPEST = 4
_MOST_ITEMS = 20_000


@dataclass
class _Search:
    step: int = 0
    position: int = 0  # of the parameter that is expected next
    pieces: list[Any] = field(default_factory=list)
    is_over: bool = False


_searches = [_Search()]


def is_due() -> bool:
    """Not between a backward pass and its step, when it would be gradients that are sent."""
    search = _searches[0]
    return not now.backward_passes and not now.reduces and not (search.is_over and search.step == now.step)


def _tensors_in(value: Any, depth: int = 0) -> Iterator[Any]:
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        yield from floats([value])
    elif numpy and type(value) is numpy.ndarray:
        if value.dtype.kind == "f" and value.dtype.isnative and value.size:
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from floats(value.parameters())
    elif depth < _DEEPEST:
        for item in itertools.islice(_items_of(value), _MOST_ITEMS):
            yield from _tensors_in(item, depth + 1)


def _items_of(value: object) -> Any:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, (list, tuple)):
        return value
    return (
        list(vars(value).values())
        if hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__dict__")
        else ()
    )


@probe(rounds.NAME)
def see(value: object) -> None:
    sketcher = rounds.sketcher()
    if sketcher is None:
        return
    if _searches[0].step != now.step:
        _searches[0] = _Search(now.step)
    search, sizes = _searches[0], list(map(math.prod, sketcher.shapes))
    for tensor in _tensors_in(value):
        if tuple(tensor.shape) == sketcher.shapes[search.position]:
            parts = [tensor]
        elif tuple(tensor.shape) == (sum(sizes),) and not search.position:
            parts = [tensor[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]
        else:
            continue
        for part in parts:
            if search.position in sketcher.chosen:  # a copy, since a reduction overwrites what it sends
                picked = sketcher.pick(search.position, part)
                search.pieces.append(
                    picked.clone() if isinstance(picked, torch.Tensor) else torch.tensor(picked, device="cpu")
                )
            search.position += 1
        if search.position == len(sizes):
            search.is_over = True
            later(search.pieces, functools.partial(rounds.see_sent, journal.users_line()))
            return
