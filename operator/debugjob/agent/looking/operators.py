"""Checks each of torch's operators that code run for the debugger calls, from Python or from C++."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from . import storage
from .collectives import require_peers
from .purpose import Refused, Run
from .torch_state import is_instance, reading

_COMMUNICATING = ("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_LOCAL = ("check_for_nan", "_wrap_tensor_autograd")
_UNEVEN = ("alltoall", "all_to_all", "gather", "scatter")  # each rank passes other tensors
_NAMES = {"allreduce": "all_reduce", "allgather": "all_gather", "allgather_base": "all_gather_into_tensor"}
_SIMULATED = ("FakeTensor", "FunctionalTensor")


@contextlib.contextmanager
def checked(torch: Any, run: Run) -> Iterator[None]:
    # Not through the mode's own `with`, which sets flags that all threads share.
    torch._C._push_on_torch_dispatch_stack(_mode_class(torch)(run))
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


@functools.cache
def _mode_class(torch: Any) -> Any:
    class Checking(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, run: Run) -> None:
            super().__init__()
            self.run = run

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or torch would import Dynamo into the program

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if any(kind.__name__ in _SIMULATED for kind in types):
                return operator(*args, **(kwargs or {}))
            # For `.data`, torch lists a Parameter too, which has no dispatch of its own.
            if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
                return NotImplemented  # the subclass goes first, and we see what it calls
            _check(self.run, operator, args, kwargs or {})
            return operator(*args, **(kwargs or {}))

    return Checking


def _flat(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from _flat(value)
        else:
            yield value


def _check(run: Run, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
    values = list(_flat([args, *kwargs.values()]))
    for value in values:
        if is_instance(value, "torch._C", "Generator"):
            run.generators.remember(value)
        elif storage.is_tensor(value) and not getattr(operator, "is_view", False):
            require_storage(value)
    if getattr(operator, "namespace", "") not in _COMMUNICATING:
        return
    name = operator._schema.name.partition("::")[2]
    if name == "wait_tensor":
        if run.purpose.agree is None and not storage.are_collectives_finished():
            raise Refused(f"it needs a tensor that cannot be read: {storage.UNFINISHED}")
    elif name not in _LOCAL:
        named = {**dict(zip((argument.name for argument in operator._schema.arguments), args)), **kwargs}
        name = _NAMES.get(name.strip("_"), name.strip("_"))
        require_peers(run.purpose, name, _group(named), _details(name, named))


def require_storage(tensor: Any) -> None:
    with reading():
        if not tensor.is_meta and storage.is_freed(tensor):
            raise Refused(f"it needs a tensor that cannot be read: {storage.FREED}")


def _group(arguments: dict[str, Any]) -> Any:
    native = sys.modules["torch._C._distributed_c10d"]
    group = arguments.get("process_group", arguments.get("group_name"))
    if isinstance(group, str):
        return native._resolve_process_group(group)
    return native.ProcessGroup.unbox(group) if is_instance(group, "torch", "ScriptObject") else group


def _details(name: str, arguments: dict[str, Any]) -> str:
    """gloo aborts a rank that is sent more than it expects."""
    details = [f"root {arguments['root_rank']}"] if "root_rank" in arguments else []
    if not name.startswith(_UNEVEN) and "barrier" not in name:
        given = [value for value in _flat(arguments.values()) if storage.is_tensor(value)]
        details += [f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}" for tensor in given]
    return ", ".join(details)
