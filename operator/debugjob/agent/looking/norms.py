"""Each layer's weight and gradient norm, as far as this rank holds them. hub/norms.py puts the ranks together."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import Any

from .. import steps
from . import storage, tensors
from .purpose import Refused
from .shards import Share, share_of
from .torch_state import is_instance, reading

Json = dict[str, Any]


def _is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def _models() -> list[Any]:
    """The outermost modules that are being trained. Under a framework, the user's frames name none."""
    modules = [value for value in gc.get_objects() if _is_module(value) and "_modules" in vars(value)]
    inner = {id(child) for module in modules for child in module._modules.values()}
    roots = [module for module in modules if id(module) not in inner and any(True for _ in module.parameters())]
    optimizers = [reference() for reference in list(steps.optimizers)]
    groups = [group for optimizer in optimizers if optimizer is not None for group in optimizer.param_groups]
    trained = {id(parameter) for group in groups for parameter in group["params"]}
    return [root for root in roots if not trained.isdisjoint(map(id, root.parameters()))] or roots


def _named_parameters(model: Any) -> dict[str, Any]:
    if model is not None:
        if not _is_module(model):
            raise Refused(f"that is a {type(model).__name__}; give a torch.nn.Module, or nothing")
        return dict(model.named_parameters())
    models = sorted(_models(), key=lambda found: (-len(list(found.parameters())), type(found).__name__))
    if not models:
        raise Refused("there is no torch.nn.Module with parameters yet")
    named: dict[int, tuple[str, Any]] = {}
    for index, found in enumerate(models):
        prefix = f"{type(found).__name__}#{index + 1}" if index else ""
        for name, parameter in found.named_parameters(prefix):
            named.setdefault(id(parameter), (name, parameter))
    return dict(named.values())


def _norm(tensor: Any, share: Share | None) -> Json:
    if share and share.kind == "partial":
        return {"note": "not reduced yet"}
    own = tensors.stored_values(storage.read(tensor))
    norm = sys.modules["torch"].linalg.vector_norm(tensors.as_real(own)).item()
    return {"norm": norm, "piece": share.piece if share else "", "pieces": share.pieces if share else 1}


def _weight_norm(parameter: Any) -> Json:
    return _norm(parameter, share_of(parameter))


def _gradient_norm(parameter: Any) -> Json:
    gradient = parameter.grad if parameter.is_leaf else None
    if gradient is None:  # the first FSDP gives none to a rank that holds nothing of the parameter
        return {"note": "none"} if parameter.numel() else _weight_norm(parameter)
    return _norm(gradient, share_of(gradient if storage.is_dtensor(gradient) else parameter))


def _or_why_not(measure: Callable[[Any], Json], parameter: Any) -> Json:
    try:
        with reading():
            return measure(parameter)
    except Exception as error:
        return {"note": tensors.reason(error)}


def norms(model: Any) -> list[Json]:
    """`model` is None to find it."""
    return [
        {"name": name, "weight": _or_why_not(_weight_norm, each), "gradient": _or_why_not(_gradient_norm, each)}
        for name, each in _named_parameters(model).items()
    ]
