"""Reads tensors without waiting for a device. No other probe may read a value.

On a GPU, results are copied to pinned memory behind the work that is queued, and used at a later hook.
"""

from __future__ import annotations

import ctypes
import math
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..looking.storage import is_freed

DEVICES = ("cpu", "cuda")
_PLAIN = (Tensor, torch.nn.Parameter)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FLOATS = ctypes.c_float * 2**40  # a view of memory, of which only the tensor's part is read
_MOST_UNDER_WAY = 4096

Use = Callable[[list[Any]], None]


class Patience:
    may_wait = False  # a hold has been asked for, and must come before the optimizer's step


def local(tensor: Any) -> Any:
    """This process's values of it, or None. Reading a DTensor itself may communicate."""
    if type(tensor) not in _PLAIN:
        tensor = getattr(tensor, "_local_tensor", tensor) if isinstance(tensor, Tensor) else None
        if tensor is None or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return None
        if type(tensor).__torch_function__ is not torch.nn.Parameter.__torch_function__ and type(tensor) is not Tensor:
            return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_complex():
        return None
    is_readable = tensor.device.type in DEVICES and tensor.numel() and not is_freed(tensor)
    return tensor.detach() if is_readable else None


def floats(tensors: Iterable[Any]) -> list[Any]:
    found = (local(tensor) for tensor in tensors if tensor is not None)
    return [tensor for tensor in found if tensor is not None and tensor.is_floating_point() and tensor.itemsize > 1]


def norms(tensors: Sequence[Any]) -> list[Any]:
    return list(torch._foreach_norm(tensors)) if tensors else []


def bit_sum(tensor: Any) -> Any:
    """Exact in any order, so equal bits give equal sums on any hardware."""
    integer = _INTEGERS[tensor.itemsize]
    return tensor.view(integer).sum(dtype=integer)


def digest(value: object) -> str:
    return f"{zlib.crc32(repr(value).encode()):08x}"


def finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def is_at_hand(tensor: Any) -> bool:
    """For the usual case in every step, where each call into torch counts."""
    return type(tensor) in _PLAIN and not _under_way and is_on_host(tensor)


def total(tensor: Any) -> Any:
    """Not finite if any of its values is."""
    return tensor.sum(dtype=torch.float32) if tensor.itemsize < 4 else tensor.sum()


def peek(tensor: Any, positions: slice) -> list[float] | None:
    """Some of its values in memory order, with no operator of torch's, if they are at hand."""
    if is_at_hand(tensor) and tensor.dtype is torch.float32 and tensor.is_contiguous() and (start := tensor.data_ptr()):
        return _FLOATS.from_address(start)[positions]
    return None


@dataclass
class _Copy:
    positions: list[int]
    on_host: Any
    has_arrived: Callable[[], bool]


@dataclass
class _Order:
    copies: list[_Copy]
    use: Use


_under_way: deque[_Order] = deque()


def start_copy(tensor: Any) -> tuple[Any, Callable[[], bool]]:
    """The copy, and whether it has arrived."""
    on_host, event = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    event.record(torch.cuda.current_stream(tensor.device))
    return on_host, event.query


def later(tensors: Sequence[Any], use: Use) -> None:
    """`use` gets each tensor's values, in the order of the calls: at once if that needs no wait."""
    if not _under_way and (Patience.may_wait or all(map(is_on_host, tensors))):
        use([tensor.tolist() for tensor in tensors])
        return
    alike = defaultdict(list)
    for position, tensor in enumerate(tensors):
        alike[tensor.device, tensor.dtype, tensor.shape].append(position)
    copies = []
    for positions in alike.values():
        stacked = torch.stack([tensors[position] for position in positions])
        copy = (stacked, lambda: True) if is_on_host(stacked) else start_copy(stacked)
        copies.append(_Copy(positions, *copy))
    if len(_under_way) >= _MOST_UNDER_WAY:
        raise OverflowError("the device is too far behind")
    _under_way.append(_Order(copies, use))


def collect() -> None:
    while _under_way and all(copy.has_arrived() for copy in _under_way[0].copies):
        order = _under_way.popleft()
        values: dict[int, Any] = {}
        for copy in order.copies:
            values.update(zip(copy.positions, copy.on_host.tolist()))
        order.use([values[position] for position in range(len(values))])
