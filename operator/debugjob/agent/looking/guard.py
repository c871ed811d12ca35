"""Runs an expression, a condition or a `__repr__` so that the program goes on as if it had not."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from .. import compiling
from . import gates, operators
from .interrupting import interruptibly
from .purpose import Purpose, Refused, Run, runs
from .randomness import Generators
from .torch_state import loaded_torch, set_aside

__all__ = ["Purpose", "Refused", "ready", "run"]
Result = TypeVar("Result")


def ready() -> contextlib.AbstractContextManager[None]:
    """Around many runs, so that the gates that the first puts in place stay for the rest."""
    return gates.installation.kept()


def run(call: Callable[[], Result], purpose: Purpose) -> Result:
    this = Run(purpose, Generators(purpose.frame, purpose.expression))
    with contextlib.ExitStack() as stack:
        stack.callback(this.generators.restore)
        if torch := loaded_torch():
            stack.enter_context(compiling.eagerly_on_this_thread())
            stack.enter_context(set_aside(torch))
            stack.enter_context(this.afterwards)
            stack.enter_context(gates.installation.needed())
            stack.enter_context(operators.checked(torch, this))
        stack.enter_context(_as_current(this))
        return interruptibly(call)


@contextlib.contextmanager
def _as_current(this: Run) -> Iterator[None]:
    me = threading.get_ident()
    outer, runs[me] = runs.get(me), this
    try:
        yield
    finally:
        if outer is None:
            del runs[me]
        else:
            runs[me] = outer
