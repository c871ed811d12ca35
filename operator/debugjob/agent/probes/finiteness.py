"""Where a NaN or an infinity is born. It is looked for in every step, since a step later every rank has it.

One that is seen is only a suspect until an optimizer is about to apply it: programs skip such batches, and a
GradScaler such steps.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...wire.training import Birth, Origin
from . import holding, journal, models, origins
from .journal import probe
from .progress import now
from .readings import Patience, floats, is_at_hand, later, norms, total

NAME = "NaNs"
_MOST_SKIPPED = 50  # backward passes in a row whose loss was not finite


@dataclass
class _State:
    suspect: Birth | None = None
    has_told: bool = False
    bad_losses: int = 0  # in a row
    first_bad_loss: Birth | None = None
    passes: int = 0  # backward passes begun, which tells a result that came at once from a late one
    loaded_at: int = 0  # the last step that began with weights from elsewhere


_state = _State()


def has_found_one() -> bool:
    return _state.has_told


def note_loaded_weights(step: int) -> None:
    _state.loaded_at = step


def _suspect(birth: Birth, passes: int, locate: Callable[[Birth], Birth]) -> None:
    if _state.suspect is None:
        birth = dataclasses.replace(birth, place=journal.users_line())
        _state.suspect = locate(birth) if passes == _state.passes else birth
        holding.keep_frames(is_from_forward=birth.origin == Origin.FORWARD)


def _is_plainly_finite(output: Any) -> bool:
    has_more_to_do = now.is_read or _state.bad_losses or Patience.may_wait
    return not has_more_to_do and is_at_hand(output) and not output.ndim and math.isfinite(output.item())


@probe(NAME)
def before_backward(outputs: Sequence[Any]) -> None:
    _state.passes += 1
    if _state.has_told or _is_plainly_finite(outputs[0]) or not (values := floats(outputs)):
        return
    is_loss = values[0].numel() == 1
    if is_loss and now.is_read:
        now.loss = values[0].reshape(()).clone()
    # A pipeline's stage starts from activations, which may hold a mask's infinities.
    summed = values[0] if is_loss and not values[0].dim() else values[0].sum(dtype=torch.float32)
    on_host = outputs if summed.is_cpu or holding.is_wanted() else ()  # a late answer must not keep the graph
    later([summed], functools.partial(_see_output, now.step, now.reductions, _state.passes, is_loss, on_host))


@probe(NAME)
def _see_output(step: int, order: int, passes: int, is_loss: bool, outputs: Sequence[Any], totals: list[float]) -> None:
    if math.isfinite(totals[0]) or not (is_loss or math.isnan(totals[0])):
        _state.bad_losses = 0
        holding.forget_frames(suspects_too=_state.suspect is None)
        return
    _suspect(Birth(step, Origin.FORWARD, order), passes, functools.partial(origins.in_forward, outputs))
    _state.bad_losses += 1
    if _state.bad_losses == 1:
        _state.first_bad_loss = _state.suspect
    if _state.bad_losses == _MOST_SKIPPED and _state.first_bad_loss and not _state.has_told:
        _tell(dataclasses.replace(_state.first_bad_loss, is_skipped=True))


@probe(NAME)
def before_reduction(tensors: Sequence[Any]) -> None:
    if _state.suspect is None and now.scale is None:
        totals = [total(tensor) for tensor in tensors if type(tensor) is torch.Tensor and tensor.is_floating_point()]
        if not (len(totals) == 1 and is_at_hand(totals[0]) and math.isfinite(totals[0].item())):
            _check_gradients(totals)


@probe(NAME)
def after_backward() -> None:
    if _state.suspect is None and now.scale is None and not now.reductions and not now.reduces:
        _check_gradients(norms(_gradients(models.held())))
    if (suspect := _state.suspect) and suspect.origin == Origin.BACKWARD and not suspect.where and not _state.has_told:
        _state.suspect = origins.in_backward(suspect)


def _gradients(parameters: list[Any]) -> list[Any]:
    gradients = [parameter.grad for parameter in parameters]
    if all(type(one) is torch.Tensor and one.is_cpu and not one.is_sparse for one in gradients):
        return gradients  # the usual case, in every step
    return floats(gradients)


def _check_gradients(totals: list[Any]) -> None:
    later(totals, functools.partial(_see_gradients, now.step, now.reductions))


@probe(NAME)
def _see_gradients(step: int, order: int, totals: list[float]) -> None:
    if not math.isfinite(sum(totals)):
        _suspect(Birth(step, Origin.BACKWARD, order + 1), _state.passes, lambda birth: birth)


@probe(NAME)
def before_update(optimizer: Any) -> None:
    if _state.suspect is None or _state.has_told:
        return
    own, everyones = (floats(one.grad for one in part) for part in (models.parameters_of(optimizer), models.held()))
    is_skipped = getattr(optimizer, "found_inf", None)  # a GradScaler calls a fused optimizer even so
    skips = [is_skipped.any()] if isinstance(is_skipped, torch.Tensor) else []
    are_finite = [gradient.isfinite().all() for gradient in (*own, *everyones)]
    later([*skips, *are_finite], functools.partial(_confirm, _state.suspect, bool(skips), len(own)))


@probe(NAME)
def _confirm(suspect: Birth, may_skip: bool, own: int, answers: list[bool]) -> None:
    if _state.has_told:
        return
    is_skipped = may_skip and answers.pop(0)
    if is_skipped or all(answers):
        _state.suspect = None
        holding.forget_frames(suspects_too=True)
    elif not all(answers[:own]):  # or else another optimizer may yet apply it
        _tell(suspect)


def _tell(birth: Birth) -> None:
    if birth.origin == Origin.WEIGHTS and _state.loaded_at == birth.step:
        birth = dataclasses.replace(birth, origin=Origin.RECEIVED)
    _state.has_told = True
    journal.write(birth, at_once=True)
    holding.at_a_birth(birth)
