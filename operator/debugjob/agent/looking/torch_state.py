"""Sets aside what the program has told torch about this thread, so that a look is no part of its computation."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


def loaded_torch() -> Any:
    """None also while another thread is still importing it."""
    torch = sys.modules.get("torch")
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        return None
    return torch


def is_instance(value: object, module: str, name: str) -> bool:
    """For a class that the program may not have imported. It asks the value nothing, as `isinstance` would."""
    loaded = sys.modules.get(module)
    kind = loaded and loaded.__dict__.get(name)
    return isinstance(kind, type) and issubclass(type(value), kind)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Operators run as they are, seen by no mode, subclass, transform or graph."""
    torch = sys.modules["torch"]
    native = torch._C
    with native.DisableTorchFunction(), native._DisableTorchDispatch(), native._DisableFuncTorch():  # noqa: SIM117
        with native._DisableAutocast(), torch.no_grad():
            yield


@contextlib.contextmanager
def set_aside(torch: Any) -> Iterator[None]:
    """The grad mode, autocast and default device stay, since they decide what an expression means here."""
    was_caching = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)  # the program would reuse our casts, made with or without a graph
    try:
        with _without_function_modes(torch), torch.utils._python_dispatch._disable_current_modes():  # noqa: SIM117
            with _without_saved_tensor_hooks(torch):
                yield
    finally:
        torch.set_autocast_cache_enabled(was_caching)


@contextlib.contextmanager
def _without_function_modes(torch: Any) -> Iterator[None]:
    def replace_all(modes: list[Any]) -> list[Any]:
        popped = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for mode in modes:
            torch._C._push_on_torch_function_stack(mode)
        return popped[::-1]

    programs = replace_all([])
    replace_all([mode for mode in programs if is_instance(mode, "torch.utils._device", "DeviceContext")])
    try:
        yield
    finally:
        replace_all(programs)


def _detached(tensor: Any) -> Any:
    return tensor.detach()


@contextlib.contextmanager
def _without_saved_tensor_hooks(torch: Any) -> Iterator[None]:
    """Checkpointing counts the tensors that are saved under its hooks, and recomputes exactly that many."""
    innermost = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from torch 2.8
    with contextlib.ExitStack() as stack:
        if torch._C._autograd._saved_tensors_hooks_is_enabled() and (innermost is None or innermost(True)):
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_detached, _detached))
        yield
