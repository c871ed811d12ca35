"""RRefs on the tape. One that this rank owns is stored as the origin of its value, so that it stays one object."""

from __future__ import annotations

import collections
import functools
import sys
from typing import Any, NamedTuple

import torch

from . import tape

_PLAIN = (type(None), bool, int, float, str, bytes, tuple, torch.Tensor)
_MOST_UNCLAIMED = 64  # results of handlers, any of which an RRef may turn out to hold


class _Origin(NamedTuple):
    kind: type
    name: str


_origins: dict[int, _Origin] = {}  # while recording, by the value's id
_owned: dict[str, Any] = {}  # in a replay, by origin
_unclaimed: collections.OrderedDict[str, Any] = collections.OrderedDict()


def _rpc() -> Any:
    return sys.modules["torch.distributed.rpc"]


def _next_origin(current: tape.Tape) -> str:
    return "{} {}".format(*current.next_key("RRef"))


def _can_be_held(result: object) -> bool:
    return not isinstance(result, _PLAIN) and not isinstance(result, dict)


# Recording


def note_result(request: int, result: object) -> None:
    if _can_be_held(result):
        _origins[id(result)] = _Origin(type(result), f"request {request}")


def follow(rref_class: Any) -> None:
    initialize = rref_class.__init__

    def initialize_noted(rref: Any, value: Any, *arguments: Any, **options: Any) -> None:
        initialize(rref, value, *arguments, **options)
        if current := tape.active():
            _origins[id(value)] = _Origin(type(value), _next_origin(current))

    rref_class.__init__ = initialize_noted


def substitute(item: Any) -> Any:
    native = sys.modules.get("torch._C._distributed_rpc")
    if native is None:
        return None
    if isinstance(item, native.WorkerInfo):
        return "worker", item.name, item.id
    if not isinstance(item, native.PyRRef):
        return None
    if not item.is_owner():
        return "remote", item.owner_name()
    value = item.local_value()
    origin = _origins.get(id(value))
    return ("owned", origin.name) if origin and origin.kind is type(value) else ("value", value)


# Replaying


def keep_result(request: int, result: object) -> None:
    if _can_be_held(result):
        _unclaimed[f"request {request}"] = result
        if len(_unclaimed) > _MOST_UNCLAIMED:
            _unclaimed.popitem(last=False)


def resolve(stored: Any) -> Any:
    kind, detail = stored[:2]
    if kind == "worker":
        return _rpc().WorkerInfo(detail, stored[2])
    if kind == "remote":
        return RRef.of(detail)
    if kind == "owned" and detail in _unclaimed:
        _owned[detail] = _unclaimed.pop(detail)
    if kind == "owned" and detail not in _owned:
        raise LookupError(f"an RRef holds the value of {detail}, which this replay has not made")
    reference = RRef.of(None)
    reference._value = _owned[detail] if kind == "owned" else detail
    reference.is_programs = kind == "owned"
    return reference


class RRef:
    """In torch's place, in a replay."""

    def __init__(self, value: object, type_hint: object = None) -> None:
        self._owner: Any = None
        self._value, self.is_programs = value, True
        if current := tape.active():
            _owned[_next_origin(current)] = value

    @classmethod
    def of(cls, owner: object) -> RRef:
        reference = cls.__new__(cls)
        reference._owner, reference._value, reference.is_programs = owner, None, False
        return reference

    def __class_getitem__(cls, held: object) -> Any:
        return torch._jit_internal.RRef[held]  # torch's own, which TorchScript knows in an annotation

    def is_owner(self) -> bool:
        return self._owner is None

    def confirmed_by_owner(self) -> bool:
        return True

    def owner(self) -> Any:
        return _rpc().get_worker_info(self._owner)

    def owner_name(self) -> str:
        return str(self.owner().name)

    def local_value(self) -> Any:
        if self._owner is not None:
            raise RuntimeError(f"this replay does not have the value of an RRef on {self._owner}")
        return self._value

    def to_here(self, timeout: object = None) -> Any:
        if self._owner is None:
            return self._value
        return tape.active().exchange(f"RRef on {self._owner}", "RRef.to_here", None)

    def rpc_sync(self, timeout: object = None) -> _Proxy:
        return _Proxy(self, _rpc().rpc_sync)

    def rpc_async(self, timeout: object = None) -> _Proxy:
        return _Proxy(self, _rpc().rpc_async)

    def remote(self, timeout: object = None) -> _Proxy:
        return _Proxy(self, _rpc().remote)


class _Proxy:
    def __init__(self, reference: RRef, call: Any) -> None:
        self._reference, self._call = reference, call

    def _invoke(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        invoke = __import__("torch.distributed.rpc.rref_proxy", fromlist=["_"])._local_invoke
        return self._call(self._reference.owner(), invoke, args=(self._reference, name, arguments, options))

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._invoke, name)
