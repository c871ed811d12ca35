"""Pod templates as a DebugJob's roles."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ..api.model import Json
from ..errors import UserError
from ..plan.launchers import torchrun_flags
from .reading import Fields, Imported, job_name, without_empty

_OWN_KEYS = ("image", "command", "args", "workingDir", "resources")
_CONTROLLER_KEYS = re.compile(
    r"^(batch\.kubernetes\.io/|controller-uid$|job-name$|kubectl\.kubernetes\.io/|jobset\.sigs)"
)
_INDEX = "batch.kubernetes.io/job-completion-index"
_RENDEZVOUS = ("MASTER_ADDR", "PET_MASTER_ADDR")
_MASTER_FLAG = re.compile(r"(--(?:master[-_]addr|rdzv[-_]endpoint)[= ])[a-z][-a-z0-9]*-0(?:\.[-a-z0-9.]+)")


@dataclass
class Role:
    settings: Json
    replicas: int


def read_metadata(document: Fields, notes: list[str]) -> Json:
    metadata = document.inside("metadata")
    original = metadata.take("name", str) or metadata.take("generateName", str) or "imported"
    if job_name(original) != original:
        notes.append(f"the name {original} became {job_name(original)}")
    document.ignore(apiVersion=..., kind=..., status=...)
    metadata.ignore(
        uid=..., resourceVersion=..., generation=..., creationTimestamp=..., managedFields=..., selfLink=...
    )
    return without_empty(
        {"name": job_name(original), "namespace": metadata.take("namespace", str), **_labels(metadata)}
    )


def _labels(metadata: Fields) -> Json:
    return {
        kind: {
            key: value for key, value in metadata.take(kind, dict, {}).items() if not _CONTROLLER_KEYS.match(str(key))
        }
        for kind in ("labels", "annotations")
    }


def read_role(template: Fields, main_name: str, notes: list[str]) -> Json:
    pod = template.inside("spec")
    containers = [Fields(c, f"{pod.path}.containers[{n}]") for n, c in enumerate(pod.take("containers", list, []))]
    names = [container.take("name", str) for container in containers]
    if not containers:
        raise UserError(f"{pod.path}.containers is missing; a job needs a container")
    main = containers[names.index(main_name) if main_name in names else 0]
    own = {key: main.take(key) for key in _OWN_KEYS}
    own["env"] = _environment(main, notes)
    if not own["command"]:
        first = (own["args"] or [""])[0] if isinstance(own["args"], list | None) else ""
        if not re.fullmatch(r"(.*/)?(python[0-9.]*|torchrun|accelerate|bash|sh|deepspeed)", str(first)):
            raise UserError(f"{main.path} has no command, and the image's ENTRYPOINT cannot be seen; add it as command")
        own["command"], own["args"] = own["args"], None
        notes.append("args became the command, which replaces any ENTRYPOINT of the image")
    own["resources"] = _with_quoted_fractions(own["resources"])
    others = [{"name": name, **c.take_rest()} for name, c in zip(names, containers, strict=True) if c is not main]
    if (policy := pod.take("restartPolicy")) not in (None, "Never"):
        notes.append(f"left out {pod.path}.restartPolicy: {policy}; a failed rank fails the job")
    pod.ignore(subdomain=..., hostname=..., setHostnameAsFQDN=...)
    if pod.take("hostNetwork"):
        pod.ignore(dnsPolicy="ClusterFirstWithHostNet")
        notes.append(f"left out {pod.path}.hostNetwork, which would share the debug port with the node")
    if "serviceAccountName" in pod and "automountServiceAccountToken" not in pod:
        notes.append("the pods get no API token; if they need one, set automountServiceAccountToken: true")
    rest = without_empty(main.take_rest())
    spec = without_empty({**pod.take_rest(), "containers": [*([{"name": "main", **rest}] if rest else []), *others]})
    metadata = template.inside("metadata")
    metadata.ignore(creationTimestamp=..., name=..., namespace=...)
    own["podTemplate"] = without_empty({"metadata": without_empty(_labels(metadata)), "spec": spec})
    return without_empty(_with_our_master(own))


def _with_quoted_fractions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_quoted_fractions(inner) for key, inner in value.items()}
    return str(value) if isinstance(value, float) else value


def _environment(main: Fields, notes: list[str]) -> list[Json]:
    env = []
    for entry in main.take("env", list, []):
        if not isinstance(entry, dict):
            raise UserError(f"each entry of {main.path}.env must have a name and a value")
        if entry.get("name") in _RENDEZVOUS:
            notes.append(f"left out the variable {entry['name']}, which DebugJob sets")
        elif _INDEX in json.dumps(entry.get("valueFrom"), default=str):
            if entry.get("name") not in ("RANK", "NODE_RANK"):
                env.append({"name": entry.get("name"), "value": "$(NODE_RANK)"})
        else:
            env.append(entry)
    return env


def _with_our_master(role: Json) -> Json:
    """The first pod's name changes."""
    for key in ("command", "args"):
        if isinstance(role[key], list):
            role[key] = [
                _MASTER_FLAG.sub(r"\1$(MASTER_ADDR)", word) if isinstance(word, str) else word for word in role[key]
            ]
    return role


def assemble(metadata: Json, roles: list[Role], notes: list[str], **spec: object) -> Imported:
    """The first role's first pod is the federator. What the roles share is written once."""
    roles = [role for role in roles if role.replicas]
    if not roles:
        raise UserError("the job has no replicas; give it at least one")
    if len(roles) > 2 or (len(roles) == 2 and roles[0].replicas > 1 and roles[0].settings != roles[1].settings):
        raise UserError(
            "the job has more kinds of pod than one federator and alike clients; keep two roles, the first with one pod"
        )
    federator, clients = roles[0].settings, roles[-1].settings
    shared = {key: value for key, value in federator.items() if clients.get(key) == value}
    own = [{key: value for key, value in role.items() if key not in shared} for role in (federator, clients)]
    words = [str(word) for key in ("command", "args") if isinstance(clients.get(key), list) for word in clients[key]]
    workers = (torchrun_flags(words) or {}).get("nproc_per_node", "")
    if workers.isdecimal() and not spec.get("processesPerPod"):
        spec["processesPerPod"] = int(workers[:9])
    replicas = sum(role.replicas for role in roles) - 1
    merged = {**shared, **spec, "federator": own[0], "clients": {"replicas": replicas, **own[1]}}
    return Imported(metadata, without_empty(merged), notes)
