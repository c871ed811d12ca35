"""Dropout that stays on in evaluation.

Many models draw random numbers there on purpose, and a dropout in the source may never run. So it takes both: such
a dropout in a module that is in eval mode, and a generator that moves between two batches with no backward pass.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ...wire.records import Frame
from ...wire.training import LiveDropout
from ..evidence import excerpts
from . import dropouts, journal, models
from .journal import probe
from .progress import now

_NAME = "evaluation"
_FIRST_BATCHES = 4  # of a pass, since a framework may fetch one or two ahead


class _Suspect(NamedTuple):
    module: weakref.ref[Any]
    name: str
    place: Frame


class _Batch(NamedTuple):
    """As things stood when it was handed to the program."""

    suspect: _Suspect
    iterator: weakref.ref[Any]
    backward_passes: int
    generators: list[Any]


@dataclass
class _State:
    searched: list[int] = field(default_factory=list)  # the models, by id
    suspects: list[_Suspect] = field(default_factory=list)
    batch: _Batch | None = None
    has_told: bool = False


_state = _State()


def is_due(iterator: Any) -> bool:
    return getattr(iterator, "_num_yielded", 0) <= _FIRST_BATCHES and not _state.has_told


def is_under_way() -> bool:
    return _state.batch is not None


def _generators() -> list[Any]:
    """A GPU's state is a seed and an offset, both on the host."""
    return [generator.get_state() for generator in (torch.default_generator, *torch.cuda.default_generators)]


def _suspects() -> list[_Suspect]:
    roots = list(map(id, models.roots()))
    if roots != _state.searched:
        _state.searched = roots
        _state.suspects = [
            _Suspect(weakref.ref(module), name, place)
            for name, module in models.named_modules()
            if (place := dropouts.always_on_in(module))
        ]
    return _state.suspects


def _is_evaluated(suspect: _Suspect) -> bool:
    module = suspect.module()
    return module is not None and not module.training


@probe(_NAME)
def after_batch(iterator: Any) -> None:
    if suspect := next(filter(_is_evaluated, _suspects()), None):
        _state.batch = _Batch(suspect, weakref.ref(iterator), now.all_backward_passes, _generators())


@probe(_NAME)
def before_batch(iterator: Any) -> None:
    """Before, since the dataset's own transforms draw numbers too."""
    last, _state.batch = _state.batch, None
    if last is None or last.iterator() is not iterator or last.backward_passes != now.all_backward_passes:
        return
    if _is_evaluated(last.suspect) and not all(map(torch.equal, last.generators, _generators())):
        _state.has_told = True
        journal.write(LiveDropout(now.step - 1, last.suspect.name, excerpts.tell(last.suspect.place)))
