"""What the hooks on torch count, for the evidence to read."""

from __future__ import annotations


class _Counts:
    steps = 0  # optimizer steps begun
    calls = 0  # how often torch has called Python: RPC handlers, hooks and callbacks
    transfers = 0  # sends and receives finished on gloo, which its flight recorder leaves out

    def __init__(self) -> None:
        self.partners: set[tuple[str, str, int]] = set()  # of those: send or recv, the group, and the rank in it


counts = _Counts()
