"""One kernel in front of each of c10d's operators, which sees the calls that DDP makes from C++ too.

An operator has room for one, so the probes and the recording share it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Watcher = Callable[[Sequence[Any]], None]
Performer = Callable[[Any, Callable[[], Any]], Any]  # given the arguments, and a call of torch's own operator


@dataclass
class _Users:
    watcher: Watcher | None = None
    position: int = 0  # of the argument that it watches
    performer: Performer | None = None


_users: dict[str, _Users] = {}
_libraries: list[Any] = []  # collecting one would remove its kernels
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


def _kernel(users: _Users, proceed: Callable[..., Any], keys: Any, *arguments: Any) -> Any:
    if users.watcher:
        sent = arguments[users.position]
        users.watcher(sent if type(sent) is list else [sent])
    if users.performer and not keys.has(torch._C.DispatchKey.Meta):
        return users.performer(arguments, functools.partial(proceed, keys & _BELOW, *arguments))
    return proceed(keys & _BELOW, *arguments)


def _users_of(name: str) -> _Users:
    if name not in _users:
        users = _users[name] = _Users()
        _libraries.append(library := torch.library.Library("c10d", "IMPL"))
        proceed = getattr(torch.ops.c10d, name).default._handle.redispatch_boxed
        library.impl(name, functools.partial(_kernel, users, proceed), "BackendSelect", with_keyset=True)
    return _users[name]


def watch(positions: dict[str, int], watcher: Watcher) -> None:
    for name, position in positions.items():
        users = _users_of(name)
        users.position, users.watcher = position, watcher


def perform(name: str, performer: Performer) -> None:
    _users_of(name).performer = performer
