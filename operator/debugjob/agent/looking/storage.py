"""Whether a tensor's values can be read now, and where they are."""

from __future__ import annotations

import sys
import time
from typing import Any

from .. import flight
from .torch_state import is_instance

FREED = "its storage is freed"
UNFINISHED = "its collective has not finished"
_GPU_PATIENCE = 0.2  # kernels that were queued just before the stop


class _Seen:
    gpu_busy_at = 0.0  # a time
    all_finished_at: int | None = None  # a count of collectives


class Unreadable(Exception):
    """The message says why."""


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_dtensor(value: object) -> bool:
    return is_instance(value, "torch.distributed.tensor", "DTensor")


def is_async_result(value: object) -> bool:
    return is_instance(value, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")


def are_collectives_finished() -> bool:
    """False also where the flight recorder cannot tell."""
    started = flight.traffic().enqueued
    if _Seen.all_finished_at != started:  # a full dump takes up to 100 ms
        entries = [entry for recorder in flight.RECORDERS for entry in recorder.entries()]
        if not entries or not all(entry["retired"] or entry.get("state") == "completed" for entry in entries):
            return False
        _Seen.all_finished_at = started
    return True


def is_freed(tensor: Any) -> bool:
    """FSDP shrinks a weight's storage to nothing and keeps its shape. torch would read on, past the end."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested or not torch._C._has_storage(tensor) or not tensor.numel():
        return False
    last = tensor.storage_offset() + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return bool(tensor.untyped_storage().nbytes() < (last + 1) * tensor.element_size())


def require_shape(tensor: Any) -> None:
    if is_instance(tensor, "torch.nn.parameter", "UninitializedTensorMixin"):
        raise Unreadable("it is not initialised yet")


def read(tensor: Any) -> Any:
    """This process's own values, as a plain tensor that is safe to compute on. Call it under `reading`."""
    torch = sys.modules["torch"]
    if is_dtensor(tensor):
        return read(tensor._local_tensor)
    if is_async_result(tensor):
        if not tensor.completed and not are_collectives_finished():
            raise Unreadable(UNFINISHED)
        return read(tensor.elem)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Unreadable(f"reading a {type(tensor).__name__} runs its own code")
    require_shape(tensor)
    if tensor.is_meta:
        raise Unreadable("a meta tensor has no values")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise Unreadable("it is inside a torch.func transform")
    if tensor.is_nested or tensor.is_mkldnn:
        raise Unreadable(f"it is {'nested' if tensor.is_nested else 'in the mkldnn layout'}")
    if tensor.is_cuda:
        _require_idle_gpu(torch, tensor.device)
    elif tensor.device.type not in ("cpu", "mps"):
        raise Unreadable(f"reading would wait for the {tensor.device.type} device")
    if is_freed(tensor):
        raise Unreadable(FREED)
    return tensor.dequantize() if tensor.is_quantized else tensor.detach()


def is_sparse(tensor: Any) -> bool:
    return bool(tensor.layout != sys.modules["torch"].strided)


def _require_idle_gpu(torch: Any, device: Any) -> None:
    """A stream that waits in a collective never answers."""
    if torch.cuda.is_current_stream_capturing():
        raise Unreadable("a CUDA graph is being captured")
    stream, now = torch.cuda.current_stream(device), time.monotonic()
    deadline = now if now - _Seen.gpu_busy_at < 1 else now + _GPU_PATIENCE  # not once for each variable
    while not stream.query():
        if time.monotonic() >= deadline:
            _Seen.gpu_busy_at = time.monotonic()
            raise Unreadable("the GPU is still busy, perhaps in a collective")
        time.sleep(0.005)
