"""What each of c10d's operators sends and fills, and the name under which a call of it is taped."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .. import kernels


class _Operator(NamedTuple):
    name: str  # as users know it
    sent: int | None  # the positions of those arguments
    filled: int | None


_OPERATORS = {
    "allreduce_": _Operator("all_reduce", 0, 0),
    "allreduce_coalesced_": _Operator("all_reduce", 0, 0),
    "broadcast_": _Operator("broadcast", 0, 0),
    "reduce_": _Operator("reduce", 0, 0),
    "allgather_": _Operator("all_gather", 1, 0),
    "_allgather_base_": _Operator("all_gather", 1, 0),
    "allgather_coalesced_": _Operator("all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": _Operator("all_gather", 1, 0),
    "gather_": _Operator("gather", 1, 0),
    "scatter_": _Operator("scatter", 1, 0),
    "reduce_scatter_": _Operator("reduce_scatter", 1, 0),
    "_reduce_scatter_base_": _Operator("reduce_scatter", 1, 0),
    "reduce_scatter_tensor_coalesced_": _Operator("reduce_scatter", 1, 0),
    "alltoall_": _Operator("all_to_all", 1, 0),
    "alltoall_base_": _Operator("all_to_all", 1, 0),
    "send": _Operator("send", 0, None),
    "recv_": _Operator("recv", None, 0),
    "recv_any_source_": _Operator("recv", None, 0),
    "barrier": _Operator("barrier", None, None),
    "monitored_barrier_": _Operator("monitored_barrier", None, None),
}
_REDUCTIONS = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
_MOST_SHAPES = 3
_MOST_STEERING_VALUES = 64


@dataclass
class Call:
    group: str
    stream: str
    name: str
    sent: list[Any]
    filled: list[Any]
    is_send: bool
    is_receive: bool
    is_from_anyone: bool
    is_of_objects: bool
    returns: int  # values, of which the last is its work
    output: Any  # the first, if there are two

    @property
    def may_steer(self) -> bool:
        """Objects, flags, counts and metrics decide what a program does next. Gradients and weights do not."""
        is_small = sum(tensor.numel() for tensor in self.filled) <= _MOST_STEERING_VALUES
        return bool(self.filled) and (self.is_of_objects or self.is_from_anyone or is_small)


# Threads inside an object collective. A pickle holds addresses, so neither its bytes nor its length can be compared.
objects: set[int] = set()


def _flat(value: Any) -> list[Any]:
    return [tensor for part in value for tensor in _flat(part)] if isinstance(value, list) else [value]


def _shapes(tensors: Sequence[Any]) -> str:
    words = [f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}" for tensor in tensors[:_MOST_SHAPES]]
    if len(tensors) > _MOST_SHAPES:
        words.append(f"{len(tensors) - _MOST_SHAPES} more of {sum(map(torch.numel, tensors[_MOST_SHAPES:]))} values")
    return ", ".join(words)


def _describe(operator: _Operator, schema: Any, names: list[str], arguments: Sequence[Any]) -> Call:
    given = dict(zip(names, arguments))
    group = torch.distributed.ProcessGroup.unbox(given["process_group"])
    sent, filled = ([] if at is None else _flat(arguments[at]) for at in (operator.sent, operator.filled))
    is_of_objects = threading.get_ident() in objects
    details = ["objects"] if is_of_objects else [_shapes(sent or filled)]
    stream = f"group {group.group_name}"
    if operator.name == "broadcast":  # what the others pass in is not initialised
        sent, filled = (sent, []) if given["root_rank"] == group.rank() else ([], filled)
    if "root_rank" in given:
        details.append(f"root {given['root_rank']}")
    if hasattr(given.get("reduce_op"), "op"):
        details.append(_REDUCTIONS[given["reduce_op"].op()])
    if "tag" in given:
        peer = f"to {given['dst']}" if "dst" in given else f"from {given.get('src', 'anyone')}"
        details.append(peer)
        stream += f" {peer}"
    return Call(
        group=group.group_name,
        stream=stream,
        name=f"{operator.name}({', '.join(filter(None, details))})",
        sent=sent,
        filled=filled,
        is_send=operator.name == "send",
        is_receive=operator.name == "recv",
        is_from_anyone=operator.name == "recv" and "src" not in given,
        is_of_objects=is_of_objects,
        returns=len(schema.returns),
        output=arguments[0],
    )


def intercept(perform: Callable[[Callable[[], Call], Callable[[], Any]], Any]) -> None:
    """`perform` gets a function that describes the call, and one that makes it."""

    def performer(describe: Callable[..., Call], arguments: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        return perform(functools.partial(describe, arguments), proceed)

    for name, operator in _OPERATORS.items():
        if hasattr(torch.ops.c10d, name):
            schema = getattr(torch.ops.c10d, name).default._schema
            describe = functools.partial(_describe, operator, schema, [each.name for each in schema.arguments])
            kernels.perform(name, functools.partial(performer, describe))


def parts_of(tensors: Sequence[Any]) -> list[Any]:
    """A sparse tensor is stored as two."""
    return [part for one in tensors for part in ((one._indices(), one._values()) if one.is_sparse else (one,))]


def fill(tensors: Sequence[Any], parts: list[Any]) -> None:
    remaining = iter(parts)
    for tensor in tensors:
        if tensor.is_sparse:
            indices, numbers = next(remaining), next(remaining)
            tensor.copy_(torch.sparse_coo_tensor(indices, numbers, tensor.shape, check_invariants=True).coalesce())
        else:
            tensor.data.copy_(next(remaining))  # `.data`, since a backend does not count as a change to autograd
