"""Object collectives. What they bring is taped as bytes; what they send is compared before it is pickled."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from ..support import is_being_compiled
from . import collectives, tape

_NAMES = (
    *("all_gather_object", "gather_object", "broadcast_object_list"),
    *("scatter_object_list", "send_object_list", "recv_object_list"),
)


def _marking(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def marked(*arguments: Any, **options: Any) -> Any:
        if is_being_compiled():
            return function(*arguments, **options)
        collectives.objects.add(threading.get_ident())
        try:
            return function(*arguments, **options)
        finally:
            collectives.objects.discard(threading.get_ident())

    return marked


def patch(distributed: Any) -> None:
    c10d = distributed.distributed_c10d
    for name in _NAMES:
        if hasattr(c10d, name):
            setattr(c10d, name, _marking(getattr(c10d, name)))
            setattr(distributed, name, getattr(c10d, name))
    serialize = c10d._object_to_tensor

    @functools.wraps(serialize)
    def serialize_taped(value: object, *arguments: Any, **options: Any) -> Any:
        if current := tape.active():
            current.call("objects", "an object collective", value)
        return serialize(value, *arguments, **options)

    c10d._object_to_tensor = serialize_taped
