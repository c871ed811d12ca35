"""The state from which a long job's last steps start: its models, optimizers, schedulers and generators.

They are found once, after the first steps, and known from then on by the variables that held them.
"""

from __future__ import annotations

import collections
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..evidence.frames import is_users, locals_of
from ..listing_frames import stack_of
from ..support import AGENT_DIR
from . import digests

_DEEPEST = 3
_MOST_ITEMS = 256  # of a list or an object
_MOST_OBJECTS = 50_000
_SCALARS = (type(None), bool, int, float, str)


def _is_generator(value: object) -> bool:
    numpy, random = sys.modules.get("numpy.random"), sys.modules.get("random")
    kinds = [torch.Generator, *([numpy.Generator, numpy.RandomState] if numpy else ())]
    return type(value) in kinds or (random is not None and type(value) is random.Random)


def _has_state(value: object) -> bool:
    kinds = torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler
    return issubclass(type(value), kinds) or _is_generator(value)


def _variables() -> Iterator[tuple[str, Any]]:
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    yield from list(vars(sys.modules["__main__"]).items())
    for frame in stack_of(main):
        code = frame.f_code
        if code.co_name != "<module>" and not code.co_filename.startswith(AGENT_DIR):
            yield from ((f"{code.co_name}.{name}", value) for name, value in locals_of(frame).items())
        if is_users(frame):
            yield from list(frame.f_globals.items())


def _members(value: Any) -> list[tuple[Any, Any]]:
    if type(value) in (list, tuple):
        return list(enumerate(value[:_MOST_ITEMS]))
    if type(value) is not dict:
        is_instance = type(value).__flags__ & (1 << 9) and not issubclass(type(value), (type, torch.Tensor))
        try:
            value = object.__getattribute__(value, "__dict__") if is_instance else {}
        except AttributeError:
            return []
    return [pair for pair in itertools.islice(value.items(), _MOST_ITEMS) if type(pair[0]) in (str, int)]


def _find() -> dict[str, Any]:
    found: dict[str, Any] = {}
    seen: set[int] = set()
    queue = collections.deque((name, value, 0) for name, value in _variables())
    while queue and len(seen) < _MOST_OBJECTS:
        name, value, depth = queue.popleft()
        if id(value) in seen or type(value) in _SCALARS:
            continue
        seen.add(id(value))
        if _has_state(value):
            found[name] = value
        if depth < _DEEPEST and not issubclass(type(value), torch.nn.Module):
            queue.extend((f"{name}.{key}", member, depth + 1) for key, member in _members(value))
    return found


def local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _bits(tensor: Any) -> Any:
    return digests.of(tensor).folds[:1]


class State:
    def __init__(self) -> None:
        # Weakly, since the program may delete a model. Not every generator allows that.
        self._holders: dict[str, Callable[[], Any]] = {
            name: (lambda value=value: value) if _is_generator(value) else weakref.ref(value)  # type: ignore[misc]
            for name, value in _find().items()
        }
        self._frozen: dict[str, Any] = {}
        self._frozen = {name: _bits(tensor) for name, tensor in self.tensors().items() if not tensor.requires_grad}

    def _living(self) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, holder in self._holders.items() if (value := holder()) is not None)

    def tensors(self) -> dict[str, Any]:
        named: dict[int, tuple[str, Any]] = {}
        for name, value in self._living():
            own: list[tuple[str, Any]] = []
            if isinstance(value, torch.nn.Module):
                own = [*value.named_parameters(), *value.named_buffers()]
            elif isinstance(value, torch.optim.Optimizer):
                for index, parameter in enumerate(_parameters_of(value)):
                    states = value.state.get(parameter, {}).items()
                    own += [(str(index), parameter), *((f"{index}.{key}", state) for key, state in states)]
            for key, tensor in own:
                if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and not tensor.is_meta:
                    named.setdefault(id(tensor), (f"{name}.{key}", tensor))
        return dict(named.values())

    def changed_tensors(self) -> dict[str, Any]:
        """Without a frozen model's weights, which the replay's own first steps have made."""

        def is_unchanged(name: str, tensor: Any) -> bool:
            return name in self._frozen and all(map(torch.equal, self._frozen[name], _bits(tensor)))

        return {name: tensor for name, tensor in self.tensors().items() if not is_unchanged(name, tensor)}

    def settings(self) -> dict[str, Any]:
        """All but the tensors of models and optimizers."""
        return {name: _settings_of(value) for name, value in self._living() if not isinstance(value, torch.nn.Module)}

    def restore_settings(self, settings: dict[str, Any]) -> list[str]:
        """Returns the names that this process does not have."""
        living = dict(self._living())
        for name in settings.keys() & living.keys():
            _restore(living[name], settings[name])
        return sorted(settings.keys() - living.keys())


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _settings_of(value: Any) -> Any:
    if isinstance(value, torch.optim.Optimizer):
        groups = [{key: item for key, item in group.items() if key != "params"} for group in value.param_groups]
        states = [value.state.get(parameter, {}) for parameter in _parameters_of(value)]
        return groups, [{key: item for key, item in state.items() if type(item) in _SCALARS} for state in states]
    if hasattr(value, "bit_generator"):
        return value.bit_generator.state
    if _is_generator(value):
        return value.getstate() if hasattr(value, "getstate") else value.get_state()
    return {key: item for key, item in value.state_dict().items() if not callable(item)}


def _restore(value: Any, settings: Any) -> None:
    if isinstance(value, torch.optim.Optimizer):
        groups, states = settings
        for group, stored in zip(value.param_groups, groups):
            group.update(stored)
        for parameter, stored in zip(_parameters_of(value), states):
            if stored:
                value.state[parameter].update(stored)
    elif hasattr(value, "bit_generator"):
        value.bit_generator.state = settings
    elif _is_generator(value):
        (value.setstate if hasattr(value, "setstate") else value.set_state)(settings)
    elif settings:
        value.load_state_dict(settings)
