"""Stops for a debugger: under `debug.checks: Hold` at the first error, and after `@tonan` at a NaN.

While either is wanted, what each function returns is tested. The frames that first return a NaN are kept, and
shown like a crash's if it goes on to spoil the gradients. torch itself is left as it is, and so are the results.
"""

from __future__ import annotations

import dis
import sys
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any

import torch

from ...wire import environment
from ...wire.training import Birth, Origin
from .. import process, steps
from ..evidence.frames import is_users, is_users_file
from ..looking import purpose
from ..support import AGENT_DIR, say
from .journal import probe
from .readings import Patience, floats

_NAME = "the frame that makes a NaN"


class SuspectError(Exception):
    """Never raised."""

    __module__ = "debugjob"


@dataclass
class _State:
    holds_nans: bool = False
    has_held: bool = False
    is_ordered: bool = False  # for an error that only shows across ranks
    made_nan: TracebackType | None = None
    made_infinity: TracebackType | None = None
    suspects: TracebackType | None = None


_state = _State()


def _seconds() -> int:
    return int(process.current.settings.get(environment.CHECK_HOLD_SECONDS, "0"))


def begin() -> None:
    ignored = process.current.settings.get(environment.IGNORED, "").split(",")
    _state.holds_nans = bool(_seconds()) and "non-finite" not in ignored


def is_wanted() -> bool:
    return steps.stops_at_a_nan() or (_state.holds_nans and not _state.has_held)


def order() -> None:
    _state.is_ordered = bool(_seconds()) and not _state.has_held


def follow_this_thread() -> None:
    """At each hook, since only a thread itself can set its profile function."""
    Patience.may_wait = is_wanted()
    if Patience.may_wait and sys.getprofile() is None:
        sys.setprofile(_on_event)
    elif not Patience.may_wait and sys.getprofile() is _on_event:
        sys.setprofile(None)


def _on_event(frame: FrameType, event: str, result: Any) -> None:
    if event == "return" and result is not None and _state.made_nan is None:
        code = frame.f_code
        if type(result) in (torch.Tensor, tuple) and (code.co_name == "forward" or is_users_file(code.co_filename)):
            _see_result(frame, result if type(result) is tuple else (result,))


def _plain_on_host(values: Any) -> list[Any]:
    return floats(value for value in values if type(value) is torch.Tensor and value.is_cpu)


@probe(_NAME)
def _see_result(frame: FrameType, results: tuple[Any, ...]) -> None:
    is_transformed = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    if is_transformed or not torch.is_grad_enabled() or purpose.current() or torch._C._is_tracing():
        return
    for tensor in _plain_on_host(results):
        if tensor.isfinite().all():
            continue
        if tensor.isnan().any():
            _state.made_nan = _traceback_to(_maker(frame))
        elif _state.made_infinity is None:
            _state.made_infinity = _traceback_to(frame)


def _maker(frame: FrameType) -> FrameType:
    """A function that was given a NaN did not make it."""
    while frame.f_back is not None and _is_given_a_nan(frame):
        frame = frame.f_back
        while frame.f_back is not None and not (is_users(frame) or frame.f_code.co_name == "forward"):
            frame = frame.f_back
    return frame


def _is_given_a_nan(frame: FrameType) -> bool:
    """An argument that the function has assigned to is no longer what it was given."""
    code = frame.f_code
    assigned = {step.argval for step in dis.get_instructions(code) if step.opname.startswith("STORE_FAST")}
    names = [name for name in code.co_varnames[: code.co_argcount] if name not in assigned]
    return any(tensor.isnan().any() for tensor in _plain_on_host(map(frame.f_locals.get, names)))


def _traceback_to(frame: FrameType | None) -> TracebackType | None:
    traceback = None
    while frame is not None:
        is_inside_a_library = traceback is None and not is_users(frame)
        if not frame.f_code.co_filename.startswith(AGENT_DIR) and not is_inside_a_library:
            traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
        frame = frame.f_back
    return traceback


def keep_frames(is_from_forward: bool) -> None:
    if is_wanted():
        made = (_state.made_nan or _state.made_infinity) if is_from_forward else None
        _state.suspects = made or _traceback_to(sys._getframe(1))


def forget_frames(suspects_too: bool) -> None:
    _state.made_nan = _state.made_infinity = None
    if suspects_too:
        _state.suspects = None


def at_a_birth(birth: Birth) -> None:
    if not is_wanted() or (birth.origin in (Origin.WEIGHTS, Origin.RECEIVED) and not steps.stops_at_a_nan()):
        return  # another rank may hold the cause
    near = f", near {birth.where}" if birth.where else ""
    error = FloatingPointError(f"a NaN or an infinity in step {birth.step}{near}; the optimizer has not applied it")
    _hold(error, _state.suspects)


def if_ordered() -> None:
    if _state.is_ordered:
        _hold(SuspectError("a check has found an error in this rank's training; `debugjob why` names it"), None)


def _hold(error: Exception, frames: TracebackType | None) -> None:
    seconds = _seconds() if not _state.has_held else 0
    was_asked_for, agent = steps.stops_at_a_nan(), process.current
    _state.has_held, _state.is_ordered = True, False
    steps.stop_at_a_nan(False)
    forget_frames(suspects_too=True)
    follow_this_thread()
    error.__traceback__ = frames or _traceback_to(sys._getframe(1))
    if was_asked_for and agent.engine is not None:
        agent.engine.show_exception(error)
    elif seconds and not agent.with_client(
        "Holding", seconds, f"{error}. Holding", lambda engine: engine.show_exception(error)
    ):
        say("no debugger came; going on")
