"""How tensors look in the debugger: the facts first, at a cost that does not grow with their size."""

from __future__ import annotations

import math
import sys
from typing import Any

_SHOWN_WHOLE = 8  # elements
_MOST_MEASURED = 4_000_000
_MOST_ROWS = 100


def is_tensor_type(kind: type) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and issubclass(kind, tensor)


def _is_readable(tensor: Any) -> bool:
    """A subclass may communicate when it is read, and a device that waits in a collective never answers."""
    torch = sys.modules["torch"]
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and tensor.layout == torch.strided
    is_busy = tensor.is_cuda and not torch.cuda.current_stream(tensor.device).query()
    return is_plain and not (is_busy or tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def _sample(tensor: Any) -> Any:
    while tensor.numel() > _MOST_MEASURED:
        longest = max(range(tensor.dim()), key=tensor.size)
        stride = min(math.ceil(tensor.numel() / _MOST_MEASURED), tensor.size(longest))
        tensor = tensor[(slice(None),) * longest + (slice(None, None, stride),)]
    return tensor


def _statistics(tensor: Any) -> dict[str, str]:
    if not _is_readable(tensor) or not tensor.numel():
        return {}
    sample = _sample(tensor.detach())
    numbers = sample.abs() if sample.is_complex() else sample
    numbers = numbers if numbers.element_size() == 8 and numbers.is_floating_point() else numbers.float()
    nans = int(numbers.isnan().sum())
    rest = numbers[~numbers.isnan()] if nans else numbers
    facts = {name: f"{getattr(rest, name)():.4g}" for name in ("min", "max", "mean") if rest.numel()}
    facts["nan"] = str(nans)
    if sample.numel() < tensor.numel():
        facts["sampled"] = f"1/{tensor.numel() / sample.numel():.0f}"
    return facts


def _form(tensor: Any) -> dict[str, str]:
    shape = "nested" if tensor.is_nested else str(list(tensor.shape))
    return {"shape": shape, "dtype": str(tensor.dtype).removeprefix("torch."), "device": str(tensor.device)}


def describe(tensor: Any) -> str:
    facts = {**_form(tensor), **_statistics(tensor)}
    text = f"{type(tensor).__name__}({', '.join(f'{name}={value}' for name, value in facts.items())})"
    is_small = "nan" in facts and tensor.numel() <= _SHOWN_WHOLE
    return f"{text} {tensor.tolist()}" if is_small else text


def children(tensor: Any) -> list[tuple[str, Any, str | None]]:
    """Each child's name, its value, and the Python that leads to it from the tensor."""
    found: list[tuple[str, Any, str | None]] = [
        (name, getattr(tensor, name), f".{name}")
        for name in ("shape", "dtype", "device", "requires_grad", "grad_fn", *["grad"] * tensor.is_leaf)
        if not (name == "shape" and tensor.is_nested)
    ]
    if _is_readable(tensor) and tensor.dim():
        rows = tensor.detach()[:_MOST_ROWS]
        found += [(f"[{i}]", row, f"[{i}]") for i, row in enumerate(rows.tolist() if rows.dim() == 1 else rows)]
    return found + [(name, value, f".{name}") for name, value in vars(tensor).items()]


class Presentation:
    """In the shape that pydevd asks of its plugins."""

    def can_provide(self, kind: type, name: str) -> bool:
        return is_tensor_type(kind)

    def get_str(self, tensor: Any) -> str:
        return describe(tensor)

    def get_str_in_context(self, tensor: Any, context: str) -> str:
        return repr(tensor) if context == "clipboard" else describe(tensor)

    def get_contents_debug_adapter_protocol(self, tensor: Any, fmt: object = None) -> list[tuple[str, Any, str | None]]:
        return children(tensor)

    def get_dictionary(self, tensor: Any) -> dict[str, Any]:
        return {name: value for name, value, _ in children(tensor)}

    def resolve(self, tensor: Any, name: str) -> Any:
        return self.get_dictionary(tensor).get(name)
