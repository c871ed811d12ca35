"""Refuses a job whose $(VAR) references multiply, before a runner or a kubelet expands them."""

from ..api.spec import DebugJob
from ..errors import UserError
from .expand import expanded_length
from .ranks import Site, plan_rank

MAX_BYTES = 2 * 2**20  # what Linux lets a command have, with its environment


def check_growth(job: DebugJob) -> None:
    for rank in range(len(job.spec.roles)):
        plan = plan_rank(job, Site(job.metadata.name, job.spec.master_port, ""), rank)
        containers = [
            c for kind in ("containers", "initContainers") for c in plan.pod_template.get("spec", {}).get(kind, ())
        ]
        _check([(entry.name, entry.value or "") for entry in plan.env], [*plan.command, *plan.args])
        for container in containers:
            entries = [entry for entry in _listed(container.get("env")) if isinstance(entry, dict)]
            words = [*_listed(container.get("command")), *_listed(container.get("args"))]
            _check([(str(entry.get("name")), str(entry.get("value", ""))) for entry in entries], list(map(str, words)))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _check(env: list[tuple[str, str]], words: list[str]) -> None:
    lengths: dict[str, int] = {}
    total = 0
    for name, text in (*env, *(("the command", word) for word in words)):
        lengths[name] = expanded_length(text, lengths)
        total += lengths[name]
        if total > MAX_BYTES:
            raise UserError(f"with {name}, $(VAR) expands a container's variables and command past 2 MiB; shorten them")
