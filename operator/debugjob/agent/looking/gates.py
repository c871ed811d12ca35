"""Stands in front of the functions that would do harm before, or without, calling an operator.

The gates are in place only while code runs for the debugger, and let every other thread through.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import storage, tensors
from .collectives import require_everyone, require_peers
from .operators import require_storage
from .purpose import Refused, Run, current
from .torch_state import is_instance, reading

Gate = Callable[..., Any]  # takes the run, the original, and the original's arguments

_C10D = "torch.distributed.distributed_c10d"
_DDP = "torch.nn.parallel.distributed:DistributedDataParallel"
_FSDP = "torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel"
_FSDP2_GROUP = "torch.distributed.fsdp._fully_shard._fsdp_param_group:FSDPParamGroup"
_COMMUNICATES = re.compile(
    r"_?(allreduce|all_?gather|all_?to_?all|(monitored_)?barrier|broadcast|gather|reduce|scatter|send|recv)"
)
_ABSENT = object()


def _find(place: str) -> Any:
    module, _, name = place.partition(":")
    found = sys.modules.get(module)
    return getattr(found, name, None) if name else found


def _instances(place: str) -> list[Any]:
    kind = _find(place)
    return [value for value in gc.get_objects() if issubclass(type(value), kind)] if kind else []


def _print_tensor(run: Run, original: Any, tensor: Any, *arguments: Any, **options: Any) -> str:
    if not run.purpose.is_view:
        try:
            with reading():
                storage.read(tensor)
        except storage.Unreadable as refusal:
            if str(refusal) in (storage.FREED, storage.UNFINISHED):
                return tensors.describe(tensor)
        return str(original(tensor, *arguments, **options))
    return tensors.describe(tensor)


def _copy_out(run: Run, original: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
    if not storage.is_dtensor(tensor) and not storage.is_async_result(tensor):
        require_storage(tensor)
    return original(tensor, *arguments, **options)


def _make_group(run: Run, original: Any, *arguments: Any, **options: Any) -> Any:
    require_everyone(run.purpose, "making a process group")
    return original(*arguments, **options)


def _call_backend(run: Run, original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
    require_peers(run.purpose, original.__name__.strip("_"), group)
    return original(group, *arguments, **options)


def _ddp_forward(run: Run, original: Any, model: Any, *arguments: Any, **options: Any) -> Any:
    """DDP's own would broadcast buffers, and prepare its reducer for a backward pass that never comes."""
    return model.module(*arguments, **options)


def _fsdp_forward(run: Run, original: Any, *arguments: Any, **options: Any) -> Any:
    raise Refused("the forward pass of FullyShardedDataParallel changes its state, so it cannot run from a debugger")


def _call_module(run: Run, original: Any, module: Any, *arguments: Any, **options: Any) -> Any:
    if is_instance(module, "torch.distributed.fsdp", "FSDPModule"):
        _enter_fsdp2(run, module._get_fsdp_state())
    return original(module, *arguments, **options)


def _fsdp2_method(run: Run, original: Any, state: Any, *arguments: Any, **options: Any) -> Any:
    """For `register_fsdp_forward_method`."""
    _enter_fsdp2(run, state)
    return original(state, *arguments, **options)


def _enter_fsdp2(run: Run, state: Any) -> None:
    """Before its hook, which changes its state ahead of the first collective."""
    is_under_way = state._state_ctx.iter_forward_root is not None
    if is_under_way and run.is_in_fsdp:
        return
    require_everyone(run.purpose, "FSDP's forward pass")
    groups = _instances(_FSDP2_GROUP)
    if is_under_way or state._is_root is None or any(group._training_state.name != "IDLE" for group in groups):
        raise Refused("FSDP's forward pass can run from a debugger only between two of the program's passes")
    run.is_in_fsdp = True
    for group in groups:
        if group.is_sharded:  # one that stayed gathered would miss the optimizer's next update
            run.afterwards.callback(group.reshard)


def _fsdp2_reshard(run: Run, original: Any, group: Any) -> None:
    """As `state_dict` does. The program's own pass still needs what it has gathered."""
    if run.is_in_fsdp:
        original(group)


def _fsdp2_unshard(run: Run, original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
    if group.is_sharded and not run.is_in_fsdp:
        require_everyone(run.purpose, "gathering FSDP's weights")
        run.afterwards.callback(group.reshard)
    return original(group, *arguments, **options)


def _fsdp_state_dict(run: Run, original: Any, *arguments: Any, **options: Any) -> Any:
    require_everyone(run.purpose, "FSDP's state_dict")
    return original(*arguments, **options)


def _backward(run: Run, original: Any, outputs: Any, gradients: Any, retain: bool, *rest: Any, **options: Any) -> Any:
    reducing = [_FSDP, _FSDP2_GROUP] + ([_DDP] if options.get("accumulate_grad") else [])
    if any(map(_instances, reducing)):
        raise Refused(
            "a backward pass would start the collectives of DDP or FSDP and use up their step, so it cannot run "
            "from a debugger; under DDP, torch.autograd.grad can"
        )
    return original(outputs, gradients, True, *rest, **options)  # the program's own pass still needs the graph


_GATES: list[tuple[str, str, Gate]] = [
    ("torch:Tensor", "__repr__", _print_tensor),
    ("torch.distributed._functional_collectives:AsyncCollectiveTensor", "__repr__", _print_tensor),
    ("torch.distributed.tensor:DTensor", "__repr__", _print_tensor),
    ("torch:Tensor", "tolist", _copy_out),
    ("torch:Tensor", "numpy", _copy_out),
    (_C10D, "_process_group_name", _make_group),
    (_DDP, "forward", _ddp_forward),
    (_FSDP, "forward", _fsdp_forward),
    ("torch.distributed.fsdp._fully_shard._fsdp_state:FSDPState", "_pre_forward", _fsdp2_method),
    (_FSDP2_GROUP, "_to_sharded", _fsdp2_reshard),
    (_FSDP2_GROUP, "unshard", _fsdp2_unshard),
    ("torch.distributed.fsdp._state_dict_utils", "_common_pre_state_dict_hook", _fsdp_state_dict),
    ("torch.nn:Module", "__call__", _call_module),
    ("torch.autograd", "_engine_run_backward", _backward),
]


def _wanted() -> Iterator[tuple[Any, str, Gate]]:
    for place, name, gate in _GATES:
        if (owner := _find(place)) is not None and hasattr(owner, name):
            yield owner, name, gate
    native = _find("torch._C._distributed_c10d")
    if hasattr(native, "Backend"):  # a bare backend, or a group written in Python, goes round the dispatcher
        for owner in (native.Backend, *native.ProcessGroup.__subclasses__()):
            for name in filter(_COMMUNICATES.match, list(vars(owner))):
                yield owner, name, _call_backend


def _gated(original: Any, gate: Gate) -> Any:
    def gated(*arguments: Any, **options: Any) -> Any:
        run = current()
        return gate(run, original, *arguments, **options) if run else original(*arguments, **options)

    return functools.update_wrapper(gated, original, assigned=("__name__",), updated=())


class _Installation:
    """Shared by the threads that look at the same time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._replaced: list[tuple[Any, str, Any]] = []

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._remove()

    @contextlib.contextmanager
    def needed(self) -> Iterator[None]:
        with self.kept():
            with self._lock:
                if not self._replaced:
                    self._install()
            yield

    def _install(self) -> None:
        for owner, name, gate in _wanted():
            self._replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, _gated(getattr(owner, name), gate))

    def _remove(self) -> None:
        while self._replaced:
            owner, name, original = self._replaced.pop()
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


installation = _Installation()
