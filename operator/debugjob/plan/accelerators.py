"""The many ways in which a pod asks for GPUs."""

import re

from ..api.model import Json
from .templates import main_container

_ACCELERATOR = re.compile(r"gpu|/mig-|/tpu|gaudi|neuron|npu|ascend", re.IGNORECASE)


def _resources(resources: Json | None, template: Json) -> Json:
    found = resources or main_container(template).get("resources")
    return found if isinstance(found, dict) else {}


def gpu_count(resources: Json | None, template: Json) -> int:
    """`resources` are the rank's own, which take the place of its template's."""
    found = _resources(resources, template)
    asked = {
        name: count
        for kind in ("requests", "limits")
        if isinstance(found.get(kind), dict)
        for name, count in found[kind].items()
    }
    counts = [str(count) for name, count in asked.items() if _ACCELERATOR.search(name) and "mem" not in name]
    return max((int(count[:4]) for count in counts if count.isdecimal()), default=0)


def may_have_gpus(resources: Json | None, template: Json) -> bool:
    """A claim does not say what it is for, and NVIDIA's runtime hands GPUs out by a variable."""
    has_runtime = "nvidia" in str(template.get("spec", {}).get("runtimeClassName"))
    return bool(gpu_count(resources, template) or _resources(resources, template).get("claims") or has_runtime)
