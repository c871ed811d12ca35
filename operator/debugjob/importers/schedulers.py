"""Volcano's Job, and Kubeflow's MPIJob."""

import posixpath
import re
import shlex

from ..api.model import Json
from ..errors import UserError
from ..plan.launchers import flags
from .pods import ENTRYPOINT_NOTE, assemble, read_metadata, read_role
from .reading import Fields, Imported, without_empty
from .rendezvous import Role, words_of
from .workers import count_workers

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_VOLCANOS_PORT = 23456
_PYTHON = re.compile(r"python[0-9.]*")
_MPI_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": "$(RANK)",
    "OMPI_COMM_WORLD_SIZE": "$(WORLD_SIZE)",
    "OMPI_COMM_WORLD_LOCAL_RANK": "0",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
}


def add_to_pods(roles: list[Role], **settings: object) -> None:
    """Where a pod does not have its own."""
    for role in roles if without_empty(settings) else ():
        template = role.settings.setdefault("podTemplate", {})
        template["spec"] = {**without_empty(settings), **template.get("spec", {})}


def read_gang(policy: Fields, priority_key: str, metadata: Json, roles: list[Role], notes: list[str]) -> None:
    if queue := policy.take("queue", str):
        metadata["annotations"] = {**metadata.get("annotations", {}), VOLCANO_QUEUE: queue}
    add_to_pods(roles, priorityClassName=policy.take(priority_key, str))
    least, total = policy.number("minAvailable"), sum(role.replicas for role in roles)
    if least is not None and least < total:
        notes.append(f"all {total} pods start together, where {least} were enough")
    schedulers = {str(role.settings.get("podTemplate", {}).get("spec", {}).get("schedulerName")) for role in roles}
    if (queue or least) and schedulers != {"volcano"}:
        notes.append("for its pods to start together, set schedulerName: volcano in podTemplate.spec, or use Kueue")


def volcano_job(document: Fields, others: list[Json]) -> Imported:
    notes: list[str] = []
    metadata, spec = read_metadata(document, notes), document.inside("spec")
    plugins = spec.inside("plugins")
    is_torchs, options = "pytorch" in plugins, flags(list(map(str, plugins.take("pytorch", list, []))))
    uses_mpi = "mpi" in plugins
    has_index = "env" in plugins
    plugins.ignore(env=..., svc=...)
    by_name: dict[str, Role] = {}
    for task in spec.each("tasks"):
        name, settings = str(task.take("name", str, "default")), read_role(task.inside("template"), "", notes)
        task.ignore(minAvailable=...)
        names = re.escape(f"{metadata.original}-{name}-")
        by_name[name] = Role(settings, task.number("replicas", 1) or 0, names)
        if has_index:
            index = {"fieldRef": {"fieldPath": "metadata.annotations['volcano.sh/task-index']"}}
            added = [{"name": variable, "valueFrom": index} for variable in ("VC_TASK_INDEX", "VK_TASK_INDEX")]
            settings["env"] = [*added, *settings.get("env", ())]
    master = options.get("master", "master")
    roles = [by_name[name] for name in sorted(by_name, key=lambda name: name != master)]
    if is_torchs and roles:
        roles[0].port = int(options["port"][:5]) if options.get("port", "").isdecimal() else _VOLCANOS_PORT
    commands = " ".join(word for role in roles for word in words_of(role.settings))
    if uses_mpi or re.search(r"\b(mpirun|mpiexec|horovodrun)\b", commands):
        raise UserError("this Volcano Job starts its ranks with MPI; keep it, and put debugjob exec -- before python")
    if re.search(r"/etc/volcano|VC_(?!TASK_INDEX)", commands):
        notes.append("the pods have neither /etc/volcano nor its VC_ variables; use $(MASTER_ADDR) and $(WORLD_SIZE)")
    add_to_pods(roles, schedulerName=spec.take("schedulerName", str, "volcano"))
    read_gang(spec, "priorityClassName", metadata.fields, roles, notes)
    workers = count_workers([role.settings for role in roles] or [{}], "", None, None, notes)
    limits = {
        "ttlSecondsAfterFinished": spec.number("ttlSecondsAfterFinished"),
        "backoffLimit": spec.number("maxRetry"),
    }
    return assemble(metadata.fields, roles, notes, processesPerPod=workers, **limits)


def read_mpi_job(spec: Fields, original: str, notes: list[str]) -> tuple[Role, int]:
    """The workers, running what the launcher would have started on them; and how many processes each has."""
    replicas, slots = spec.inside("mpiReplicaSpecs"), spec.number("slotsPerWorker", 1) or 1
    launcher = Fields(replicas.take("Launcher"), f"{replicas.path}.Launcher")
    own = read_role(launcher.inside("template"), "", [])
    mpirun, program = _split_at_python(words_of(own))
    workers = replicas.inside("Worker")
    workers.ignore(restartPolicy="Never")
    settings, count = read_role(workers.inside("template"), "", notes), workers.number("replicas", 1) or 0
    notes[:] = [note for note in notes if note != ENTRYPOINT_NOTE]  # a worker's only starts sshd
    spec.ignore(sshAuthMountPath=..., mpiImplementation=..., launcherCreationPolicy=...)
    launchers = {str(entry.get("name")): entry for entry in own.get("env", ())}
    env = [{"name": name, "value": value} for name, value in _MPI_VARIABLES.items() if slots == 1]
    for flag, value in zip(mpirun, [*mpirun[1:], ""], strict=True):
        name, equals, text = value.partition("=")
        if flag == "-x" and (equals or name in launchers):
            env.append({"name": name, "value": text} if equals else launchers[name])
        elif flag in ("-np", "-n", "--np") and value.isdecimal() and int(value[:9]) != count * slots:
            notes.append(f"mpirun started {value} processes, and this job has {count * slots}; check clients.replicas")
    if slots > 1:
        program = [program[0], "-m", "torch.distributed.run", "--no-python", *program]
    settings = {key: value for key, value in settings.items() if key not in ("command", "args")}
    settings |= {"command": program, "env": [*settings.get("env", ()), *env]}
    notes.append(
        "this MPIJob's launcher is left out, and the ranks meet by torch's RANK and MASTER_ADDR; a program that needs "
        "MPI itself, as with Horovod or mpi4py, must stay an MPIJob, with debugjob exec -- before python"
    )
    return Role(settings, count, re.escape(f"{original}-worker-")), slots


def _split_at_python(words: list[str]) -> tuple[list[str], list[str]]:
    if (
        len(words) == 3
        and words[1].endswith("c")
        and not re.search(r"[;&|<>`\n]|\$[^(]", words[2].replace("\\\n", "").strip())
    ):
        try:
            words = shlex.split(words[2].replace("\\\n", " "))
        except ValueError:
            words = []
    names = [posixpath.basename(word) for word in words]
    start = next((at for at, name in enumerate(names) if _PYTHON.fullmatch(name)), 0)
    if not {"mpirun", "mpiexec"} & set(names[:start]):
        raise UserError(
            "this MPIJob's launcher is not a plain mpirun of python; keep the MPIJob, put debugjob exec -- before "
            "the program that it starts, and use --connect"
        )
    return words[:start], words[start:]
