"""Counts optimizer steps, and stops at the one that a debugger asks for."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..wire import environment
from . import process
from .counts import counts
from .support import is_being_compiled, say

_LEVELLING_SECONDS = 3.0
_IN_LOCKSTEP = 2  # ranks whose counts are this close are taken to train together

# Of the last steps. Not a weak set, whose Python code Dynamo would meet in a compiled step.
optimizers: deque[weakref.ref[Any]] = deque(maxlen=16)
after_next_step: set[Callable[[], None]] = set()
watchers: list[Any] = []  # the probes' events, unless checks are off
# For a recording or a replay.
before_each_step: list[Callable[[], None]] = []
after_each_step: list[Callable[[], None]] = []
past: Any = None  # a replay's checkpoints
skipped = range(0)  # steps that its recording does not have
is_walking = False  # through those, on values that are not the job's
_stepping: set[int] = set()  # threads inside a step, in which one optimizer may call another


class _Order:
    stop_at: int | None = None
    stops_at_a_nan = False
    is_levelled = threading.Event()
    awaited = 0  # a step at which to wait for a debugger
    on_arrival: Callable[[], None] | None = None


def under_way() -> int:
    return counts.steps if threading.get_ident() in _stepping else counts.steps + 1


def await_debugger_at(number: int, on_arrival: Callable[[], None] | None = None) -> None:
    _Order.awaited, _Order.on_arrival = number, on_arrival


def awaited() -> int:
    return _Order.awaited


def _await_debugger(caller: FrameType) -> None:
    agent, number = process.current, counts.steps
    if number != _Order.awaited:
        say(f"the recording does not have step {_Order.awaited}; stopping at the first that it has")
    if _Order.on_arrival:
        _Order.on_arrival()
    await_debugger_at(0)

    def stop(engine: Any) -> bool:
        stop_at(number)
        engine.stop_at_step(caller, number)
        return True

    seconds = int(agent.settings[environment.WAIT_SECONDS])
    if not agent.with_client("Waiting", seconds, f"stopped at step {number}, waiting for a debugger", stop):
        say("no debugger came; going on")


def _obstacle_to_going_back(number: int) -> str:
    if number in skipped:
        return f"its recording does not have steps {skipped[0]} to {skipped[-1]}"
    return str(past.obstacle(number)) if number <= counts.steps else ""


def stop_at(number: int | None) -> None:
    _Order.stop_at = number
    _Order.is_levelled.set()


def stop_at_a_nan(is_wanted: bool) -> None:
    _Order.stops_at_a_nan = is_wanted


def stops_at_a_nan() -> bool:
    return _Order.stops_at_a_nan


def _obstacle_to_finding_a_nan() -> str:
    if not process.current.has_probes:
        return "the job has debug.checks: Off"
    return "it has had one already; `debugjob why` names it" if watchers and watchers[0].has_found_a_nan() else ""


def obey(order: dict[str, Any]) -> dict[str, object]:
    """See hub/optimizer_steps.py."""
    if "nan" in order:
        stop_at_a_nan(order["nan"])
        return {"obstacle": _obstacle_to_finding_a_nan()}
    if "back" in order:
        past.go_back(order["back"])
    if past is not None and order.get("step"):
        stop_at(order["step"])
        return {"begun": counts.steps, "isReplay": True, "obstacle": _obstacle_to_going_back(order["step"])}
    if order.get("next"):
        # A rank that gets there waits to hear of the others: one that is a step ahead would hang without it.
        _Order.is_levelled.clear()
        _Order.stop_at = counts.steps + 1
    elif "furthest" in order:
        own = _Order.stop_at
        stop_at(order["furthest"] if own and 0 < order["furthest"] - own <= _IN_LOCKSTEP else own)
    else:
        stop_at(order["step"])
    return {"begun": counts.steps}


def is_still_due(number: int) -> bool:
    _Order.is_levelled.wait(_LEVELLING_SECONDS)
    if _Order.stop_at != number:
        return False
    _Order.stop_at = None
    return True


def _calling_after(closure: Callable[[], Any], calls: list[Callable[[], None]]) -> Callable[[], Any]:
    def closure_then_calls() -> Any:
        loss = closure()
        while calls:  # only once, though L-BFGS calls its closure many times
            calls.pop(0)()
        return loss

    return closure_then_calls


def _counted_step(step: Callable[..., Any], optimizer: Any, arguments: Any, options: dict[str, Any]) -> Any:
    counts.steps += 1
    optimizers.append(weakref.ref(optimizer))
    for call in before_each_step:
        call()
    engine, watcher = process.current.engine, watchers[0] if watchers and watchers[0].is_watched() else None
    before_update: list[Callable[[], None]] = [functools.partial(watcher.before_update, optimizer)] if watcher else []
    if 0 < _Order.awaited <= counts.steps:
        before_update.insert(0, functools.partial(_await_debugger, sys._getframe(2)))
    elif engine is not None and _Order.stop_at == counts.steps:
        before_update.insert(0, functools.partial(engine.stop_at_step, sys._getframe(2), counts.steps))
    # Lightning computes the gradients inside the step.
    if before_update and callable(options.get("closure")):
        options["closure"] = _calling_after(options["closure"], before_update)
    elif before_update and arguments and callable(arguments[0]):
        arguments = (_calling_after(arguments[0], before_update), *arguments[1:])
    else:
        for call in before_update:
            call()
    result = step(optimizer, *arguments, **options)
    if watcher:
        watcher.after_update(optimizer)
    while after_next_step:
        after_next_step.pop()()
    for call in after_each_step:
        call()
    return result


def count_steps(module: Any) -> None:
    """Not with torch's own step hooks, which Dynamo would compile into a compiled optimizer."""
    add_hooks = module.Optimizer.profile_hook_step

    def add_hooks_and_count(bare_step: Callable[..., Any]) -> Callable[..., Any]:
        step = add_hooks(bare_step)

        @functools.wraps(step)
        def counting_step(self: Any, *arguments: Any, **options: Any) -> Any:
            if is_being_compiled() or threading.get_ident() in _stepping:
                return step(self, *arguments, **options)
            _stepping.add(threading.get_ident())
            try:
                return _counted_step(step, self, arguments, options)
            finally:
                _stepping.discard(threading.get_ident())

        return counting_step

    module.Optimizer.profile_hook_step = staticmethod(add_hooks_and_count)
