"""Puts random generators back where they were."""

from __future__ import annotations

import itertools
import random
import re
import sys
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import Any

from .attributes import own_variables
from .torch_state import is_instance, loaded_torch, reading

_MOST_SEARCHED, _MOST_ITEMS = 5000, 100


def state_of(value: Any) -> Any:
    """None unless it is a generator."""
    if issubclass(type(value), random.Random) and not issubclass(type(value), random.SystemRandom):
        return random.Random.getstate(value)
    if is_instance(value, "torch._C", "Generator"):
        with reading():
            return value.get_state()
    if is_instance(value, "numpy.random", "RandomState"):
        return value.get_state(legacy=False)
    if is_instance(value, "numpy.random", "Generator"):
        return value.bit_generator.state
    return None


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        random.Random.setstate(generator, state)
    elif is_instance(generator, "torch._C", "Generator"):
        with reading():
            generator.set_state(state)
    elif is_instance(generator, "numpy.random", "RandomState"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _global_generators() -> list[Any]:
    found = [vars(random)["_inst"], getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)]
    if torch := loaded_torch():
        found += [torch.default_generator, *torch.cuda.default_generators]
    return found


def _near(frame: FrameType, expression: str) -> list[Any]:
    variables = {**frame.f_globals, **frame.f_locals}
    reached = [variables[name] for name in set(re.findall(r"\w+", expression)) if name in variables]
    seen = set(map(id, reached))
    for value in reached:  # such as a loader, its dataset, and that one's transforms
        if len(reached) > _MOST_SEARCHED:
            break
        inner = [item for item in _contents(value) if id(item) not in seen]
        seen.update(map(id, inner))
        reached += inner
    return [*variables.values(), *own_variables(variables.get("self")).values(), *reached]


def _contents(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, (type, ModuleType)):
        return []
    if issubclass(kind, dict):
        items: Iterable[Any] = dict.values(value)
    else:
        items = value if kind in (list, tuple) else own_variables(value).values()
    return [item for item in itertools.islice(items, _MOST_ITEMS) if type(item) not in (int, float, str, bool)]


class Generators:
    """The global ones, those near a frame or an expression, and any that torch is later seen to draw from."""

    def __init__(self, frame: FrameType | None, expression: str) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}
        for value in _global_generators() + (_near(frame, expression) if frame else []):
            self.remember(value)

    def remember(self, value: Any) -> None:
        if id(value) not in self._states and type(value).__name__.endswith(("Random", "RandomState", "Generator")):
            try:
                state = state_of(value)
            except RuntimeError:  # a CUDA graph is being captured
                return
            if state is not None:
                self._states[id(value)] = (value, state)

    def restore(self) -> None:
        # Last first: two Python objects may stand for one of torch's generators.
        for generator, state in reversed(self._states.values()):
            _set_state(generator, state)
