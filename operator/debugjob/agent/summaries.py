"""Describes a value so that ranks can be compared without shipping their tensors."""

from __future__ import annotations

import ctypes
import hashlib
import json
import sys
from collections.abc import Mapping
from types import GeneratorType
from typing import Any

_MAX_TEXT = 2000
_SHOWN_WHOLE = 8  # elements


def summarize(value: Any) -> str:
    """JSON: `text` to show, a `digest` that equal values share, and for a model its `parts`."""
    tensors = _named_tensors(value)
    if tensors:
        parts = [[name, _digest(tensor), _describe(tensor)] for name, tensor in tensors]
        text = f"{len(parts)} tensors, {sum(tensor.numel() for _, tensor in tensors):,} values"
        return json.dumps({"text": text, "digest": _hash(json.dumps(parts).encode()), "parts": parts})
    if _is_tensor(value):
        return json.dumps({"text": _describe(value), "digest": _digest(value)})
    text = repr(value)
    # numpy's repr leaves out the middle of an array.
    is_array = hasattr(value, "__array_interface__") and not value.dtype.hasobject
    digest = _hash(text.encode(errors="replace") + (value.tobytes() if is_array else b""))
    return json.dumps({"text": text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}...", "digest": digest})


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _named_tensors(value: Any) -> list[tuple[str, Any]]:
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    if isinstance(value, torch.nn.Module):
        value = value.named_parameters()
    # Only these generators are known to be safe to use up.
    if isinstance(value, GeneratorType) and value.__name__.endswith(("parameters", "buffers")):
        value = list(value)
    if isinstance(value, (list, tuple)):
        is_named = all(isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) for item in value)
        value = dict(value) if is_named else {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, Mapping) and all(map(_is_tensor, value.values())):
        return [(str(name), tensor) for name, tensor in value.items()]
    return []


def _plain(tensor: Any) -> Any:
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor  # a DTensor's own shard
    return (tensor.to_dense() if tensor.is_sparse else tensor).cpu().resolve_conj().contiguous()


def _hash(data: Any) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _digest(tensor: Any) -> str:
    tensor = _plain(tensor)
    size = tensor.numel() * tensor.element_size()
    data = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else b""
    return f"{tensor.dtype}{list(tensor.shape)}{_hash(data)}"


def _describe(tensor: Any) -> str:
    tensor = _plain(tensor)
    if tensor.numel() <= _SHOWN_WHOLE:
        return " ".join(repr(tensor).split())
    numbers = (tensor.abs() if tensor.is_complex() else tensor).float()
    broken = int((~numbers.isfinite()).sum())
    facts = f"{broken} not finite" if broken else f"mean {numbers.mean():.6g}, norm {numbers.norm():.6g}"
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}: {facts}"
