"""Lets a collective start only if every rank of its group is about to make the same call.

A stray one would pair with the peers' next, and every result after it would be wrong.
"""

from __future__ import annotations

import sys
from typing import Any

from . import interrupting
from .purpose import Collective, Purpose, Refused

_POINT_TO_POINT = ("send", "recv", "isend", "irecv", "batch_p2p")


def require_peers(purpose: Purpose, name: str, group: Any, details: str = "") -> None:
    if name.startswith(_POINT_TO_POINT):
        raise Refused(f"{name} could pair with one of the program's own messages, so it cannot run from a debugger")
    if group is not None and group.size() == 1:
        return
    if purpose.agree is None:
        raise purpose.refusal(name)
    world = sys.modules["torch.distributed.distributed_c10d"]._world
    if group is None or group not in world.pg_group_ranks:
        raise Refused(f"{name} uses a group whose ranks are not known, so it cannot run from a debugger")
    ranks = sorted(world.pg_group_ranks[group])
    purpose.agree(Collective(name, f"{name}({details})", world.pg_names[group], ranks, _count(group)))
    interrupting.forbid()


def require_everyone(purpose: Purpose, name: str) -> None:
    distributed = sys.modules["torch.distributed"]
    if distributed.is_initialized():
        require_peers(purpose, name, distributed.group.WORLD)


def _count(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:  # a backend that does not count
        return None
