"""What the patches of torch have in common."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..support import say
from .deadlines import is_lengthened, lengthen_delta, own_delta, seconds_of

_said: set[str] = set()


def native() -> Any:
    return sys.modules["torch._C._distributed_c10d"]


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates a function that takes the original first, and puts it in the original's place, if there is one."""

    def install(replacement: Callable[..., Any]) -> None:
        if name in getattr(owner, "__dict__", ()):
            original = getattr(owner, name)
            setattr(owner, name, functools.wraps(original)(lambda *a, **k: replacement(original, *a, **k)))

    return install


class Call:
    """The arguments of a call, each of which may have come by position or by name."""

    def __init__(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.arguments, self.options = list(arguments), dict(options)

    def get(self, position: int, name: str, default: Any = None) -> Any:
        return self.arguments[position] if position < len(self.arguments) else self.options.get(name, default)

    def put(self, position: int, name: str, value: Any) -> None:
        if position < len(self.arguments):
            self.arguments[position] = value
        else:
            self.options[name] = value

    def to(self, function: Callable[..., Any], *first: Any) -> Any:
        return function(*first, *self.arguments, **self.options)


class TimeoutField:
    """Stands in for a field that may hold a lengthened timeout, so that the program reads back its own."""

    def __init__(self, owner: Any, name: str) -> None:
        self.real = vars(owner)[name]
        setattr(owner, name, self)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else own_delta(self.real.__get__(instance))

    def __set__(self, instance: Any, timeout: Any) -> None:
        was_lengthened = is_lengthened(seconds_of(self.real.__get__(instance)))
        self.real.__set__(instance, lengthen_delta(timeout) if was_lengthened else timeout)


def setting(*names: str, default: str = "") -> str:
    """The first of these variables that is set, which is how torch reads one that has been renamed."""
    return next((os.environ[name] for name in names if name in os.environ), default)


def is_on(*names: str, default: str = "") -> bool:
    return setting(*names, default=default).lower() in ("1", "y", "yes", "t", "true")


def say_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        say(message)


def say_left_alone(what: str, reason: str) -> None:
    say_once(f"a pause counts against {what}, because {reason}. To outlast a long one, set debug.timeouts: Extend.")


@contextlib.contextmanager
def harmlessly() -> Iterator[None]:
    """Around our own bookkeeping in a call of the program's."""
    try:
        yield
    except Exception as error:
        say_once(f"cannot adapt one of torch's timeouts to pauses: {error!r}")
