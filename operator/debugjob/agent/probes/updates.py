"""Parameters that never change. Their bits are compared before and after a few early steps, and ever fewer later."""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...wire.records import Frame
from ...wire.training import Audit, Idle, Idleness
from . import journal, models
from .journal import probe
from .progress import now
from .readings import bit_sum, floats, later, norms

_NAME = "updates"
_EARLY_STEPS = 12
_FEWEST_LOOKS = 4  # at a parameter, before it counts as never changing
_NOTICEABLE = 1e-5  # an update, against its weight, that float32 does not round away
_MOST_NAMES = 4


@dataclass
class _Subject:
    """One parameter, known by its name."""

    size: int
    is_short: bool  # 16 bits
    optimizer: int | None = None  # its position
    looks: int = 0
    has_changed: bool = False
    has_had_gradient: bool = False
    has_been_pushed: bool = False  # by a gradient that should have moved it
    last_sum: int | None = None


@dataclass
class _Look:
    name: str
    optimizer: int | None
    rate: float
    weight: Any
    before: Any = None
    gradient_norm: Any = None


@dataclass
class _State:
    subjects: dict[str, _Subject] = field(default_factory=dict)
    looks: list[_Look] = field(default_factory=list)
    stepped: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # optimizers
    told: tuple[Idle, ...] = ()


_state = _State()


def is_due(optimizer: Any) -> bool:
    """Later, two steps at each power of two, since two optimizers may take turns. A new one may clear a suspicion."""
    is_new = optimizer not in _state.stepped
    if is_new:
        _state.stepped.add(optimizer)
    half = now.step // 2
    return now.step <= _EARLY_STEPS or not half & (half - 1) or (is_new and bool(_state.told))


def is_under_way() -> bool:
    return bool(_state.looks)


def _looks(optimizer: Any) -> list[tuple[_Look, Any]]:
    """At the parameters of this optimizer, and at those of its model that no optimizer has stepped."""
    models.look_for_models()
    position = models.optimizers().index(optimizer)
    held = {id(one) for stepped in _state.stepped for one in models.parameters_of(stepped)}
    rates = {id(one): group.get("lr") for group in optimizer.param_groups for one in group["params"]}
    known = models.names()
    candidates = [
        (f"{position}:{known.get(id(one), f'parameter {index}')}", one)
        for index, one in enumerate(models.parameters_of(optimizer))
    ]
    candidates += [(f":{name}", one) for name, one in models.named() if id(one) not in held]
    looks = []
    for name, parameter in candidates:
        rate, is_held = rates.get(id(parameter)), id(parameter) in held
        if parameter.requires_grad and (not is_held or (isinstance(rate, (int, float)) and rate > 0)):
            for weight in floats([parameter]):
                looks.append((_Look(name, position if is_held else None, rate or 0, weight), parameter.grad))
    return looks


@probe(_NAME)
def before_update(optimizer: Any) -> None:
    _state.looks = []
    if hasattr(optimizer, "found_inf"):
        return  # a GradScaler may be skipping this step
    for look, gradient in _looks(optimizer):
        look.before = bit_sum(look.weight)
        look.gradient_norm = next(iter(norms(floats([gradient]))), None)
        if gradient is None or look.gradient_norm is not None:  # a sparse one tells nothing
            _state.looks.append(look)


@probe(_NAME)
def after_update(optimizer: Any) -> None:
    looks, _state.looks = _state.looks, []
    current = {look.name: look.weight for look, _ in _looks(optimizer)} if looks else {}  # it may have new storage
    looks, tensors = [look for look in looks if look.name in current], []
    for look in looks:
        weight = current[look.name]
        subject = _state.subjects.setdefault(look.name, _Subject(weight.numel(), weight.itemsize == 2))
        subject.optimizer = look.optimizer
        gradient_norm = weight.new_zeros(()) if look.gradient_norm is None else look.gradient_norm
        tensors += [look.before, bit_sum(weight), gradient_norm, *norms([weight])]
    if looks:
        rates = {look.name: look.rate for look in looks}
        # Without those that an optimizer has taken on since.
        _state.subjects = {n: s for n, s in _state.subjects.items() if s.optimizer is not None or n in current}
        later(tensors, functools.partial(_judge, now.step, rates, journal.users_line()))


@probe(_NAME)
def _judge(step: int, rates: dict[str, float], place: Frame | None, values: list[Any]) -> None:
    for index, (name, rate) in enumerate(rates.items()):
        before, after, gradient_norm, weight_norm = values[4 * index : 4 * index + 4]
        if subject := _state.subjects.get(name):
            subject.looks += 1
            subject.has_changed |= before != after or subject.last_sum not in (None, before)
            subject.has_had_gradient |= gradient_norm != 0
            subject.has_been_pushed |= rate * min(gradient_norm, 1) > _NOTICEABLE * weight_norm
            subject.last_sum = after
    idle = _idle(place)
    if [(one.cause, one.count) for one in idle] != [(one.cause, one.count) for one in _state.told]:
        _state.told = idle
        journal.write(Audit(step, idle))


def _idle(place: Frame | None) -> tuple[Idle, ...]:
    fed = {subject.optimizer for subject in _state.subjects.values() if subject.has_had_gradient or subject.has_changed}
    by_cause = defaultdict(list)
    for name, subject in _state.subjects.items():
        if subject.looks >= _FEWEST_LOOKS and not subject.has_changed and (cause := _cause(subject, fed)):
            by_cause[cause].append(name.partition(":")[2])
    if _is_a_body(by_cause.get(Idleness.UNHELD, [])):
        by_cause[Idleness.BODY_UNHELD] = by_cause.pop(Idleness.UNHELD)
    elif unheld := by_cause.get(Idleness.UNHELD):
        known = models.names()
        if {known.get(id(one)) for one in models.held()}.issuperset(unheld):
            by_cause[Idleness.UNSTEPPED] = by_cause.pop(Idleness.UNHELD)
    return tuple(Idle(cause, tuple(names[:_MOST_NAMES]), len(names), place) for cause, names in by_cause.items())


def _cause(subject: _Subject, fed_optimizers: set[int | None]) -> str | None:
    if subject.optimizer is None:
        return Idleness.UNHELD if subject.has_had_gradient else None
    if not subject.has_had_gradient:
        return Idleness.NO_GRADIENT if subject.optimizer in fed_optimizers else Idleness.NO_GRADIENT_AT_ALL
    if not subject.has_been_pushed:
        return None
    return Idleness.ROUNDED_AWAY if subject.is_short else Idleness.UNMOVED


def _is_a_body(unheld: list[str]) -> bool:
    """Training only a new head is common, and so is not bothering to freeze the rest."""
    trainable = [name for name, parameter in models.named() if parameter.requires_grad]
    return bool(unheld) and unheld == trainable[: len(unheld)] and len(trainable) - len(unheld) <= min(len(unheld), 4)
