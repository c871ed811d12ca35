"""A job's Services and ConfigMaps, and the metadata that all its children share."""

import hashlib
import json

from ..api import names
from ..api.model import Json
from ..api.spec import DebugJob
from ..plan.ranks import RankPlan, role_of


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def child_metadata(job: DebugJob, name: str, rank: int | None = None) -> Json:
    labels = {names.JOB_LABEL: job.metadata.name}
    if rank is not None:
        labels |= {names.RANK_LABEL: str(rank), names.ROLE_LABEL: role_of(rank)}
    metadata: Json = {"name": name, "labels": labels}
    if job.metadata.namespace:
        metadata["namespace"] = job.metadata.namespace
    if job.metadata.uid:
        owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job.metadata.name}
        metadata["ownerReferences"] = [
            {**owner, "uid": job.metadata.uid, "controller": True, "blockOwnerDeletion": True}
        ]
    return metadata


def service(job: DebugJob, rank: int) -> Json:
    """Headless, so that it costs no address and adds no variables to other pods."""
    ports = {"debug": job.spec.debug_port_of(rank)} if job.spec.debug.enabled else {}
    if rank == 0:
        ports["rendezvous"] = job.spec.master_port
    spec: Json = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {names.JOB_LABEL: job.metadata.name, names.RANK_LABEL: str(rank)},
    }
    if ports:
        spec["ports"] = [
            {"name": name, "port": port, "targetPort": port, "protocol": "TCP"} for name, port in ports.items()
        ]
    metadata = child_metadata(job, names.rank_name(job.metadata.name, rank), rank)
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def files_name(job: DebugJob, plan: RankPlan) -> str:
    """Named by content, so that a new attempt can never mount the kubelet's cached copy of old files."""
    return f"{job.metadata.name}-files-{digest(plan.files)}"


def file_keys(plan: RankPlan) -> dict[str, str]:
    """Each path's key in the ConfigMap, since a key cannot hold a slash."""
    return {path: f"file-{index}" for index, path in enumerate(sorted(plan.files))}


def config_map(job: DebugJob, plan: RankPlan) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": child_metadata(job, files_name(job, plan)),
        "immutable": True,
        "data": {key: plan.files[path] for path, key in file_keys(plan).items()},
    }
