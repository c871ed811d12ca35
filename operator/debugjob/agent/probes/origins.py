"""Near which module a NaN was born. This runs once one has been seen, and only where reading needs no wait."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ...wire.training import Birth, Origin
from . import models
from .readings import Patience, floats, is_on_host

_MOST_NODES = 100_000
_PREPARATIONS = ("TBackward0", "ToCopyBackward0")  # of a weight, before its layer uses it


def _has(flaw: str, tensor: Any) -> bool:
    for values in floats([tensor]):
        if is_on_host(values) or Patience.may_wait:
            return bool(values.isnan().any() if flaw == "nan" else not values.isfinite().all())
    return False


def _module_of(name: str) -> str | None:
    """None for a parameter of the model itself."""
    return name.rpartition(".")[0] or None


def _nodes(outputs: Sequence[Any]) -> list[Any]:
    """Of the graph, in the order of the forward pass."""
    found: dict[Any, None] = {}
    pending = [output.grad_fn for output in outputs if getattr(output, "grad_fn", None)]
    while pending and len(found) < _MOST_NODES:
        node = pending.pop()
        if node not in found and not hasattr(node, "variable"):
            found[node] = None
            pending += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return sorted(found, key=lambda node: node._sequence_nr())


def _saved(node: Any) -> Iterator[tuple[str, Any]]:
    """Without those that checkpointing would have to compute again."""
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            raw = getattr(node, name)
            for one in raw if isinstance(raw, tuple) else [raw]:
                if getattr(one, "unpack_hook", True) is None:
                    yield name, one.data


def _leaves(node: Any) -> Iterator[Any]:
    for earlier, _ in node.next_functions:
        if hasattr(earlier, "variable"):
            yield earlier.variable
        elif earlier is not None and earlier.name() in _PREPARATIONS:
            yield from _leaves(earlier)


def in_forward(outputs: Sequence[Any], birth: Birth) -> Birth:
    models.look_for_models()
    names = models.names_in_a_graph()
    for parameter in models.held():
        if _has("any", parameter):
            return dataclasses.replace(birth, origin=Origin.WEIGHTS, where=names.get(id(parameter)))
    last: str | None = None  # module whose parameters have been used
    is_first = True
    for node in _nodes(outputs):
        own = next((_module_of(names[id(leaf)]) for leaf in _leaves(node) if id(leaf) in names), None)
        # Only NaNs count here, since masks hold infinities on purpose.
        if spoiled := next((name for name, tensor in _saved(node) if _has("nan", tensor)), None):
            if is_first and "result" not in spoiled:
                return dataclasses.replace(birth, origin=Origin.INPUT, where=own)
            return dataclasses.replace(birth, where=(own or last) if "result" in spoiled else last)
        if node.name() not in _PREPARATIONS:
            last, is_first = own or last, is_first and next(_leaves(node), None) is None
    return dataclasses.replace(birth, where=last)


def in_backward(birth: Birth) -> Birth:
    """Gradients flow from the last layer to the first, so the last spoiled one is the nearest."""
    models.look_for_models()
    spoiled = (name for name, parameter in reversed(models.named()) if _has("any", parameter.grad))
    return dataclasses.replace(birth, where=next(spoiled, None))
