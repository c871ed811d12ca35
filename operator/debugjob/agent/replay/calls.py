"""The names under which RPCs are taped."""

from __future__ import annotations

from typing import Any

_TORCHS_OWN = ("torch.distributed.rpc.api", "torch.distributed.rpc._utils")
PROXY = "torch.distributed.rpc.rref_proxy"
REQUESTS = "served"
WORKERS = "RPC workers"


def is_torchs_own(function: Any) -> bool:
    """With which workers find each other, and agree to end."""
    return getattr(function, "__module__", None) in _TORCHS_OWN


def name_of(function: Any, arguments: Any) -> str:
    if getattr(function, "__module__", None) == PROXY:
        return f"RRef.{arguments[1]}"
    function = getattr(function, "func", function)  # of a partial
    return str(getattr(function, "__qualname__", type(function).__name__))


def stream_to(worker: str) -> str:
    return f"RPC to {worker}"
