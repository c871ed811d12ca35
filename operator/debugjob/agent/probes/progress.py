"""Where training stands, for all probes to read."""

from __future__ import annotations

from typing import Any


class _Progress:
    step = 1  # the one under way
    backward_passes = 0  # in it
    all_backward_passes = 0
    reductions = 0  # of gradients, in it
    reduces = False  # the last step's gradients were reduced across ranks
    is_read = True  # this step gets a reading
    has_peers = False
    is_behind = False  # it has sat out steps under torch's Join, so its numbers are no longer its peers'
    is_sync_off = False  # the last forward pass ran under DDP's no_sync
    has_skipped_sync = False
    loss: Any = None  # the last, without its graph; only in a step that gets a reading
    scale: Any = None  # a GradScaler's


now = _Progress()
