"""PyTorchJob, Indexed Job, JobSet and TrainJob."""

from ..api.model import Json
from ..errors import UserError
from ..plan.templates import merge
from .pods import Role, assemble, read_metadata, read_role
from .reading import Fields, Imported, without_empty

RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")


def _run_policy(policy: Fields) -> Json:
    numbers = {key: policy.number(key) for key in ("activeDeadlineSeconds", "ttlSecondsAfterFinished")}
    policy.ignore(backoffLimit=0, cleanPodPolicy="None")
    return without_empty({**numbers, "suspend": policy.take("suspend", bool) or None})


def _workers(fields: Fields, key: str, role: Json, notes: list[str]) -> int | None:
    value = fields.take(key)
    if value is None or str(value).isdecimal():
        return value and int(str(value)[:9])
    resources = role.get("resources")
    gpus = str(Fields(resources, "resources").inside("limits").take("nvidia.com/gpu", default=1))
    notes.append(f"{key}: {value} became processesPerPod: {gpus}, from the GPU limit")
    return int(gpus[:9]) if gpus.isdecimal() and int(gpus[:9]) else 1


def pytorch_job(document: Fields, others: list[Json]) -> Imported:
    notes: list[str] = []
    metadata, spec = read_metadata(document, notes), document.inside("spec")
    replica_specs, roles = spec.inside("pytorchReplicaSpecs"), []
    has_master = "Master" in replica_specs
    for name in (name for name in ("Master", "Worker") if name in replica_specs):
        replica = replica_specs.inside(name)
        replica.ignore(restartPolicy="Never")
        roles.append(Role(read_role(replica.inside("template"), "pytorch", notes), replica.number("replicas", 1) or 0))
    last, elastic = roles[-1].settings if roles else {}, spec.inside("elasticPolicy")
    workers = _workers(spec, "nprocPerNode", last, notes) or _workers(elastic, "nProcPerNode", last, notes)
    policy = {"successPolicy": "Federator"} if has_master else {}  # Kubeflow asks only the master
    return assemble(metadata, roles, notes, processesPerPod=workers, **policy, **_run_policy(spec.inside("runPolicy")))


def _job_role(job: Fields, main_name: str, notes: list[str]) -> Role:
    role = read_role(job.inside("template"), main_name, notes)
    job.ignore(completionMode=..., backoffLimit=0, selector=..., manualSelector=..., podReplacementPolicy=...)
    parallelism, completions = job.number("parallelism"), job.number("completions")
    if parallelism and completions and parallelism < completions:
        notes.append(f"all {completions} pods run at once, not {parallelism} at a time")
    return Role(role, completions or parallelism or 1)


def _with_index(role: Role, name: str = "JOB_COMPLETION_INDEX") -> Role:
    role.settings["env"] = [{"name": name, "value": "$(NODE_RANK)"}, *role.settings.get("env", ())]
    return role


def indexed_job(document: Fields, others: list[Json]) -> Imported:
    notes: list[str] = []
    metadata, spec = read_metadata(document, notes), document.inside("spec")
    is_indexed = spec.take("completionMode") == "Indexed"
    role = _job_role(spec, "", notes)
    if not is_indexed and role.replicas > 1:
        raise UserError("this Job's pods have no ranks; import one with completionMode: Indexed")
    return assemble(metadata, [_with_index(role)], notes, **_run_policy(spec))


def job_set(document: Fields, others: list[Json]) -> Imported:
    notes: list[str] = []
    metadata, spec, roles = read_metadata(document, notes), document.inside("spec"), []
    for replicated in spec.each("replicatedJobs"):
        replicated.ignore(name=..., groupName="default")
        role = _job_role(replicated.inside("template", "spec"), "", notes)
        copies = replicated.number("replicas", 1) or 0
        roles.append(Role(_with_index(role).settings, role.replicas * copies))
    if len(roles) > 1:
        notes.append("JOB_COMPLETION_INDEX now counts over all pods, not within each Job")
    spec.ignore(network=...)
    return assemble(metadata, roles, notes, **_run_policy(spec))


def train_job(document: Fields, others: list[Json]) -> Imported:
    notes: list[str] = []
    metadata, spec = read_metadata(document, notes), document.inside("spec")
    reference, trainer = spec.inside("runtimeRef"), spec.inside("trainer")
    wanted, kind = reference.take("name", str), reference.take("kind", str, RUNTIMES[0])
    reference.ignore(apiGroup=...)
    found = [o for o in others if o.get("kind") == kind and Fields(o, kind).inside("metadata").take("name") == wanted]
    if not found:
        raise UserError(
            f"its runtime is missing; give it as a second file: kubectl get {kind.lower()} {wanted} -o yaml"
        )
    others.remove(found[0])
    runtime = Fields(found[0].get("spec"), f"{kind}.spec")
    policy, jobs = runtime.inside("mlPolicy"), runtime.inside("template", "spec").take("replicatedJobs", list, [])
    nodes = [job for job in jobs if isinstance(job, dict) and job.get("name") == "node"]
    if not nodes or "mpi" in policy:
        raise UserError(f"the runtime {wanted} is no torch runtime with a replicated job named node")
    notes += [
        f"left out the runtime's job {job.get('name')}" for job in jobs if isinstance(job, dict) and job not in nodes
    ]

    template = Fields(nodes[0], "node").inside("template", "spec").take("template", dict, {})
    given = {key: trainer.take(key) for key in ("image", "command", "args", "env")}
    container = without_empty({"name": "node", **given, "resources": trainer.take("resourcesPerNode")})
    template = merge(template, {"spec": {"containers": [container]}})
    for override in (*spec.each("podTemplateOverrides"), *spec.each("podSpecOverrides")):
        if any(target.take("name") == "node" for target in override.each("targetJobs")):
            patch = override.take_rest()
            template = merge(template, patch if "spec" in patch or "metadata" in patch else {"spec": patch})
    for patch_entry in spec.each("runtimePatches"):
        patch_entry.ignore(manager=..., time=...)
        for patched in patch_entry.inside("trainingRuntimeSpec", "template", "spec").each("replicatedJobs"):
            if patched.take("name") == "node":
                template = merge(template, patched.inside("template", "spec").take("template", dict, {}))
    pod = Fields(template, "node.template")
    role = read_role(pod, "node", notes)
    own_workers, usual_workers = (_workers(f, "numProcPerNode", role, notes) for f in (trainer, policy.inside("torch")))
    count, usual_count = trainer.number("numNodes"), policy.number("numNodes", 1)
    spec.ignore(managedBy=...)
    imported = assemble(
        metadata,
        [Role(role, count or usual_count or 1)],
        notes,
        processesPerPod=own_workers or usual_workers,
        **_run_policy(spec),
    )
    notes += [f"left out {path}" for fields in (runtime, pod) for path in fields.left_over()]
    return imported


READERS = {"PyTorchJob": pytorch_job, "Job": indexed_job, "JobSet": job_set, "TrainJob": train_job}
