"""What every program imports first and prints last."""

import hashlib
import os

# DDP imports it too late: it would keep the group alive, and gloo may then abort at exit.
import torch.distributed.nn  # noqa: F401


def print_digest(model):
    """Of this rank's own weights and buffers, so that it needs no collective."""
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        assert local.isfinite().all(), f"{name} has diverged, which would hide a difference"
        digest.update(name.encode() + local.numpy().tobytes())
    print(f"digest of rank {os.environ['RANK']}: {digest.hexdigest()}")
