"""Gradients that are never cleared: in an optimizer's first steps, no backward pass begins with an empty one."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass, field
from typing import Any

from ...wire.records import Frame
from ...wire.training import Uncleared
from . import journal, models
from .journal import probe
from .progress import now
from .readings import floats, later

_NAME = "the clearing of gradients"
_LAST_STEP = 24
_FEWEST_IN_A_ROW = 3


@dataclass
class _Watch:
    """Of one optimizer."""

    parameters: list[weakref.ref[Any]] = field(default_factory=list)  # a few that had gradients at its last step
    passes: int = 0  # since then
    was_empty: bool = False
    in_a_row: list[int] = field(default_factory=list)  # steps
    place: Frame | None = None


_watches: weakref.WeakKeyDictionary[Any, _Watch] = weakref.WeakKeyDictionary()


def is_due() -> bool:
    return now.step <= _LAST_STEP


@probe(_NAME)
def before_backward() -> None:
    for watch in list(_watches.values()):
        gradients = floats(getattr(reference(), "grad", None) for reference in watch.parameters)
        # By value, since `grad.data.zero_()` leaves no other sign.
        later([gradient.any() for gradient in gradients], functools.partial(_see, watch, journal.users_line()))


def _see(watch: _Watch, place: Frame | None, are_standing: list[bool]) -> None:
    watch.passes += 1
    watch.was_empty |= not any(are_standing)
    watch.place = place


@probe(_NAME)
def before_update(optimizer: Any) -> None:
    watch = _watches.setdefault(optimizer, _Watch())
    given = [one for one in models.parameters_of(optimizer) if one.grad is not None]
    watch.parameters = list(map(weakref.ref, given[:1] + given[-2:]))
    where = models.names().get(id(given[0]), "parameter 0") if given else ""
    later([], functools.partial(_judge, watch, now.step, where))


@probe(_NAME)
def _judge(watch: _Watch, step: int, where: str, _: list[Any]) -> None:
    watch.in_a_row = [*watch.in_a_row, step] if watch.passes and not watch.was_empty else []
    watch.passes, watch.was_empty = 0, False
    if len(watch.in_a_row) == _FEWEST_IN_A_ROW:
        journal.write(Uncleared(watch.in_a_row[0], where, watch.place))
