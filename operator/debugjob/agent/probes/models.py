"""Which parameters are trained, what they are called, and which other ranks hold copies of them."""

from __future__ import annotations

import functools
import gc
import itertools
import re
import sys
import time
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ...wire.training import OUTSIDE, PERHAPS
from .. import flight
from ..listing_frames import undisturbed
from ..looking.storage import is_dtensor

_MOST_OPTIMIZERS = 16
_MOST_SCALARS = 8
_FREE_WALKS = 2
_WALKING_SHARE = 0.002  # of the time, for programs that keep making new models
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+|_(orig_mod|(fsdp|checkpoint)_wrapped_module|forward_module)\.")


@dataclass
class _Known:
    optimizers: list[weakref.ref[Any]] = field(default_factory=list)
    roots: list[weakref.ref[Any]] = field(default_factory=list)
    wrappers: list[weakref.ref[Any]] = field(default_factory=list)  # DDP's
    looked_for: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # optimizers
    walks: int = 0
    next_walk_at: float = 0


_known = _Known()


def _living(references: Iterable[weakref.ref[Any]]) -> list[Any]:
    return [value for reference in references if (value := reference()) is not None]


def meet(optimizer: Any) -> None:
    if weakref.ref(optimizer) not in _known.optimizers:
        _known.optimizers = [*map(weakref.ref, optimizers()[1 - _MOST_OPTIMIZERS :]), weakref.ref(optimizer)]


def optimizers() -> list[Any]:
    return _living(_known.optimizers)


def wrappers() -> list[Any]:
    return _living(_known.wrappers)


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"]]


def held() -> list[Any]:
    """By any optimizer, and each once."""
    return list({id(one): one for optimizer in optimizers() for one in parameters_of(optimizer)}.values())


def _all_modules() -> list[Any]:
    """One walk of the heap takes the place of module hooks, which torch.compile would trace.

    It is a single call into C: while the list of all objects exists, another thread could not finish a tuple.
    """
    objects: list[Any] = []
    modules: list[Any] = []
    are_modules = map(functools.partial(type.__subclasscheck__, Module), map(type, objects))
    undisturbed(
        functools.partial(objects.extend, itertools.chain.from_iterable(itertools.starmap(gc.get_objects, [()]))),
        functools.partial(modules.extend, itertools.compress(objects, are_modules)),
        objects.clear,  # it holds itself, and would keep everything alive
    )
    return modules


def _own_parameters(module: Any) -> Iterable[Any]:
    return list(vars(module).get("_parameters", {}).values())  # another thread may be building it


def _walk() -> None:
    began, wanted = time.perf_counter(), set(map(id, held()))
    modules = _all_modules()
    parents: dict[int, list[Any]] = {}
    for module in modules:
        for child in list(vars(module).get("_modules", {}).values()):
            parents.setdefault(id(child), []).append(module)
    pending = [module for module in modules if not wanted.isdisjoint(map(id, _own_parameters(module)))]
    owners: dict[int, Any] = {}
    while pending:
        module = pending.pop()
        if id(module) not in owners:
            owners[id(module)] = module
            pending += parents.get(id(module), ())
    order = {number: position for position, number in enumerate(map(id, held()))}
    tops = [module for module in owners.values() if id(module) not in parents]
    # Every rank must give the same names, whatever the order of its heap.
    tops.sort(key=lambda top: [order.get(id(one), len(order)) for one in Module.parameters(top)])
    _known.roots = list(map(weakref.ref, tops))
    _known.wrappers = [weakref.ref(one) for one in owners.values() if isinstance(one, DistributedDataParallel)]
    _known.next_walk_at = time.perf_counter() + (time.perf_counter() - began) / _WALKING_SHARE


def look_for_models() -> None:
    new = [optimizer for optimizer in optimizers() if optimizer not in _known.looked_for]
    if not new:
        return
    known = names()
    if any(id(parameter) not in known for optimizer in new for parameter in parameters_of(optimizer)):
        if _known.walks >= _FREE_WALKS and time.perf_counter() < _known.next_walk_at:
            return
        _known.walks += 1
        _walk()
    _known.looked_for.update(new)


def roots() -> list[Any]:
    return _living(_known.roots)


def named() -> list[tuple[str, Any]]:
    """Every parameter of the models that are trained, in their own order."""
    found: dict[int, tuple[str, Any]] = {}
    for root in roots():
        for name, parameter in Module.named_parameters(root):
            found.setdefault(id(parameter), (_WRAPPERS.sub("", name), parameter))
    return list(found.values())


def named_modules() -> list[tuple[str, Any]]:
    """A model itself has the name of its class."""
    return [
        (_WRAPPERS.sub("", f"{name}.").rstrip(".") or type(module).__name__, module)
        for root in roots()
        for name, module in Module.named_modules(root)
    ]


def names() -> dict[int, str]:
    return {id(parameter): name for name, parameter in named()}


def _word_for(group: Any) -> str:
    ranks = flight.world().pg_group_ranks.get(group, ())
    return f"{min(ranks)}-{max(ranks)}/{len(ranks)}" if len(ranks) > 1 else ""


def keeps_copies_equal(wrapper: Any) -> bool:
    hooks = [getattr(hook, "__name__", "") for hook, _ in getattr(wrapper, "_comm_hooks", ())]
    is_local_on_purpose = "post_localSGD_hook" in hooks or not wrapper.require_backward_grad_sync
    return not is_local_on_purpose and not wrapper._join_config.enable  # with join, ranks count their steps apart


def copies(parameters: list[Any]) -> list[str]:
    """For `Layout.copies`."""
    by_ddp: dict[int, str] = {}
    for wrapper in filter(keeps_copies_equal, wrappers()):
        by_ddp.update(dict.fromkeys(map(id, wrapper._module_parameters), _word_for(wrapper.process_group)))
    usual = next(iter(by_ddp.values()), "")
    wrapped = {id(one) for wrapper in wrappers() for one in wrapper.parameters()}  # also those that it ignores

    def word(parameter: Any) -> str:
        if is_dtensor(parameter):
            return _copies_on_a_mesh(parameter)
        if id(parameter) in wrapped or not usual:
            return by_ddp.get(id(parameter), "")
        # A temperature is meant to be shared. A head may be split among the ranks.
        return f"{OUTSIDE} {usual}" if parameter.numel() <= _MOST_SCALARS else f"{PERHAPS} {OUTSIDE} {usual}"

    return list(map(word, parameters))


def _copies_on_a_mesh(parameter: Any) -> str:
    mesh, is_copied = parameter.device_mesh, [placement.is_replicate() for placement in parameter.placements]
    words = [_word_for(mesh.get_group(dimension)) for dimension, copied in enumerate(is_copied) if copied]
    if not any(words):
        return ""
    # Only the first dimension is reduced, by HSDP. Tensor-parallel ranks each compute the same gradient.
    is_reduced = is_copied[0] and not all(is_copied) and _fsdp_groups()
    return words[0] if is_reduced else f"{PERHAPS} {' '.join(words)}"


def _fsdp_parameter_groups() -> Iterator[Any]:
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    for module in (module for root in roots() for module in root.modules() if isinstance(module, kind)):
        state = module._get_fsdp_state()
        yield from getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group])


def _fsdp_groups() -> list[Any]:
    """The process groups over which FSDP2 averages gradients."""
    mesh = next((group.mesh_info.mesh for group in _fsdp_parameter_groups()), None)
    return [] if mesh is None else [mesh.get_group(dimension) for dimension in range(mesh.ndim)]


def names_in_a_graph() -> dict[int, str]:
    """Under FSDP2, a graph has the gathered parameters in place of the model's."""
    known = names()
    for one in (one for group in _fsdp_parameter_groups() for one in group.fsdp_params):
        gathered, sharded = id(getattr(one, "_unsharded_param", None)), id(one.sharded_param)
        if name := known.get(sharded) or known.get(gathered):
            known[gathered] = known[sharded] = name
    return known


def data_group() -> str:
    groups = [wrapper.process_group for wrapper in wrappers()] or _fsdp_groups()
    return next(filter(None, map(_word_for, reversed(groups))), "")
