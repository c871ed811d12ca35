"""Sees what torch's collectives send, with a kernel in front of their operators. DDP calls those from C++."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

# The argument that each sends.
REDUCTIONS = {"allreduce_": 0, "_reduce_scatter_base_": 1}
OTHER_SENDS = {"reduce_": 0, "gather_": 1, "allgather_": 1, "_allgather_base_": 1, "send": 0}

_libraries: list[Any] = []  # collecting one would remove its kernels


def watch(operators: dict[str, int], see: Callable[[Sequence[Any]], None]) -> None:
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(proceed: Callable[..., Any], position: int, keys: Any, *arguments: Any) -> Any:
        sent = arguments[position]
        see(sent if type(sent) is list else [sent])
        return proceed(keys & below, *arguments)

    _libraries.append(library := torch.library.Library("c10d", "IMPL"))
    for name, position in operators.items():
        proceed = getattr(torch.ops.c10d, name).default._handle.redispatch_boxed
        library.impl(name, functools.partial(kernel, proceed, position), "BackendSelect", with_keyset=True)
