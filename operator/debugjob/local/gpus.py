"""Gives each rank of a local run GPUs of its own, as its pod would have."""

import dataclasses
import subprocess
from collections.abc import Callable, Mapping

from ..plan.accelerators import gpu_count
from ..plan.ranks import RankPlan
from .commands import Command

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PATIENCE_SECONDS = 20


def visible_gpus(variables: Mapping[str, str]) -> list[str]:
    if _VISIBLE in variables:
        return [name.strip() for name in variables[_VISIBLE].split(",") if name.strip() not in ("", "-1")]
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=True, timeout=_PATIENCE_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return []
    return [str(number) for number in range(sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines()))]


def with_own_gpus(
    commands: list[Command], plans: list[RankPlan], gpus: list[str], workers: int, say: Callable[[str], None]
) -> list[Command]:
    """A job that sets the variable, or unsets it, chooses for itself. So does one of a single pod."""
    assigned, taken = [], 0
    for command, plan in zip(commands, plans, strict=True):
        is_chosen = _VISIBLE in plan.unset_env or any(entry.name == _VISIBLE for entry in plan.env)
        if gpus and len(plans) > 1 and not is_chosen:
            count = max(workers, gpu_count(plan.resources, plan.pod_template))
            own = dict.fromkeys(gpus[(taken + number) % len(gpus)] for number in range(min(count, len(gpus))))
            command = dataclasses.replace(command, env={**command.env, _VISIBLE: ",".join(own)})
            taken += count
        assigned.append(command)
    if taken > len(gpus):
        say(f"the ranks want {taken} GPUs and this machine has {len(gpus)}, so some share one, which NCCL refuses")
    return assigned
