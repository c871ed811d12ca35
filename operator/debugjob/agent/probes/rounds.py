"""Rounds of local training, as federated clients and local SGD have them.

A sketch of the weights is taken before and after each step. A round ends when the rank sends its update, or when
something other than the optimizer has changed the sketch. Only distances and digests leave the process.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass, field
from typing import Any

from ...wire.records import Frame
from ...wire.training import Round
from ..looking.storage import is_dtensor
from . import finiteness, journal, models
from .journal import probe
from .progress import now
from .readings import Use, digest, finite, floats, later, peek

NAME = "rounds"
_MOST_SKETCHED = 6  # parameters
_MOST_VALUES = 64  # of each


@dataclass(frozen=True)
class Sketcher:
    """Picks the same few values from a model, and from anything that has its shapes."""

    shapes: tuple[tuple[int, ...], ...]

    @functools.cached_property
    def chosen(self) -> dict[int, slice]:
        """By a parameter's position. The stride is odd, or it would keep to one column."""
        count = min(len(self.shapes), _MOST_SKETCHED)
        positions = {round(number * (len(self.shapes) - 1) / max(count - 1, 1)) for number in range(count)}
        sizes = {position: math.prod(self.shapes[position]) for position in sorted(positions)}
        return {position: slice(0, size, math.ceil(size / _MOST_VALUES) | 1) for position, size in sizes.items()}

    def pick(self, position: int, tensor: Any) -> Any:
        return tensor.flatten()[self.chosen[position]]


@dataclass
class _Open:
    step: int
    start: list[float]
    is_loaded: bool
    place: Frame | None
    steps: int = 0


@dataclass
class _State:
    sketcher: Sketcher | None = None  # of the first model that is trained
    round: _Open | None = None
    latest: list[float] = field(default_factory=list)
    place: Frame | None = None
    is_stepping: bool = False


_state = _State()


def sketcher() -> Sketcher | None:
    return _state.sketcher


def _sketch(optimizer: Any, use: Use) -> bool:
    """False if this is not the model that is followed."""
    parameters = models.parameters_of(optimizer)
    if _state.sketcher is None:
        if len(floats(parameters)) != len(parameters) or any(map(is_dtensor, parameters)):
            return False
        _state.sketcher, _state.place = Sketcher(tuple(tuple(one.shape) for one in parameters)), journal.users_line()
    sketcher = _state.sketcher
    if tuple(one.shape for one in parameters) != sketcher.shapes:
        return False
    pieces = [peek(parameters[position], positions) for position, positions in sketcher.chosen.items()]
    if None in pieces:
        later([sketcher.pick(position, parameters[position].detach()) for position in sketcher.chosen], use)
    else:
        use(pieces)
    return True


def _joined(pieces: list[list[float]]) -> list[float]:
    return list(itertools.chain.from_iterable(pieces))


@probe(NAME)
def before_update(optimizer: Any) -> None:
    # A server's optimizer has no backward pass.
    _state.is_stepping = bool(now.backward_passes) and _sketch(optimizer, functools.partial(_see_start, now.step))


@probe(NAME)
def _see_start(step: int, pieces: list[list[float]]) -> None:
    values = _joined(pieces)
    is_loaded = values != _state.latest and repr(values) != repr(_state.latest)  # a NaN is unequal to itself
    if is_loaded:
        finiteness.note_loaded_weights(step)
        _close(None)
    if _state.round is None:
        _state.round = _Open(step, values, is_loaded, _state.place)


@probe(NAME)
def after_update(optimizer: Any) -> None:
    if _state.is_stepping:
        _sketch(optimizer, _see_end)


def _see_end(pieces: list[list[float]]) -> None:
    _state.latest = _joined(pieces)
    if _state.round:
        _state.round.steps += 1


@probe(NAME)
def see_sent(place: Frame | None, pieces: list[list[float]]) -> None:
    if _state.round:
        _state.round.place = place or _state.round.place
        _close(_joined(pieces))


def _close(sent: list[float] | None) -> None:
    ended, _state.round = _state.round, None
    if ended is None or _state.sketcher is None:
        return
    moved = [after - before for before, after in zip(ended.start, _state.latest)]
    size = agreement = None
    if sent is not None:
        # Programs send either their weights or how those have changed.
        update = min(sent, [after - before for before, after in zip(ended.start, sent)], key=_length)
        size = _length(update)
        agreement = sum(map(operator.mul, update, moved)) / (size * _length(moved) or math.nan)
    figures = finite(_length(moved)), finite(size), finite(agreement)
    model = digest(_state.sketcher.shapes)
    journal.write(
        Round(ended.step, ended.steps, digest(ended.start), model, ended.is_loaded, *figures, place=ended.place)
    )


def _length(vector: list[float]) -> float:
    return math.hypot(*vector)
