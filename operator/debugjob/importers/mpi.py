"""The workers of Kubeflow's MPIJob, running what its launcher would have started on them."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field

from ..api.model import Json
from ..errors import UserError
from ..plan.launchers import shell_script
from ..plan.templates import main_container
from .pods import ENTRYPOINT_NOTE, read_role
from .reading import Fields, without_empty
from .rendezvous import Role, words_of

_PYTHON = re.compile(r"python[0-9.]*")
_SHELL_SYNTAX = re.compile(r"[;&|<>`\n]|\$[^(]")
_PER_NODE = re.compile(r"ppr:([0-9]{1,9}):node\b")
_PROBES = ("readinessProbe", "livenessProbe", "startupProbe")
_MPI_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": "$(RANK)",
    "OMPI_COMM_WORLD_SIZE": "$(WORLD_SIZE)",
    "OMPI_COMM_WORLD_LOCAL_RANK": "0",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
}


@dataclass
class _Launch:
    """What mpirun is told."""

    total: int | None = None
    per_node: int | None = None
    directory: str | None = None
    env: list[Json] = field(default_factory=list)


def read_workers(spec: Fields, original: str, notes: list[str]) -> tuple[Role, int]:
    """Their role, and how many processes each of them runs."""
    replicas, slots = spec.inside("mpiReplicaSpecs"), spec.number("slotsPerWorker", 1) or 1
    launcher = read_role(Fields(replicas.take("Launcher"), f"{replicas.path}.Launcher").inside("template"), "", [])
    mpirun, program = _split_at_python(words_of(launcher))
    launch = _read_launch(mpirun, launcher)
    workers = replicas.inside("Worker")
    workers.ignore(restartPolicy="Never")
    settings, count = read_role(workers.inside("template"), "", notes), workers.number("replicas", 1) or 0
    notes[:] = [note for note in notes if note != ENTRYPOINT_NOTE]  # a worker's only starts sshd
    _drop_probes(settings, notes)
    spec.ignore(sshAuthMountPath=..., mpiImplementation=..., launcherCreationPolicy=...)
    processes = _processes_per_pod(launch, count, slots, notes)
    env = [{"name": name, "value": value} for name, value in _MPI_VARIABLES.items() if processes == 1]
    if processes > 1:
        program = [program[0], "-m", "torch.distributed.run", "--no-python", *program]
        notes.append("the workers have RANK and LOCAL_RANK, and no OMPI_ variables")
    settings |= {
        "command": program,
        "args": None,
        "env": [*settings.get("env", ()), *env, *launch.env],
        "workingDir": launch.directory or settings.get("workingDir"),
    }
    notes.append(
        "this MPIJob's launcher is left out, and the ranks meet by torch's RANK and MASTER_ADDR; a program that needs "
        "MPI itself, as with Horovod or mpi4py, must stay an MPIJob, with debugjob exec -- before python"
    )
    return Role(without_empty(settings), count, re.escape(f"{original}-worker-")), processes


def _read_launch(mpirun: list[str], launcher: Json) -> _Launch:
    launch = _Launch(directory=launcher.get("workingDir"))
    variables = {str(entry.get("name")): entry for entry in launcher.get("env", ())}
    words = [part for word in mpirun for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for word, value in zip(words, [*words[1:], ""], strict=True):
        flag = word.lstrip("-") if word.startswith("-") else ""
        name, equals, text = value.partition("=")
        number = int(value[:9]) if value.isdecimal() else None
        if flag == "x" and (equals or name in variables):
            launch.env.append({"name": name, "value": text} if equals else variables[name])
        elif flag in ("np", "n", "c"):
            launch.total = number
        elif flag in ("npernode", "N", "ppn", "perhost"):
            launch.per_node = number
        elif flag == "map-by" and (mapped := _PER_NODE.match(value)):
            launch.per_node = int(mapped[1])
        elif flag in ("wdir", "wd"):
            launch.directory = value
    return launch


def _processes_per_pod(launch: _Launch, pods: int, slots: int, notes: list[str]) -> int:
    processes = launch.per_node or slots
    if launch.total and pods and launch.total % pods == 0:
        processes = launch.total // pods
    if launch.total and launch.total != pods * processes:
        notes.append(
            f"mpirun started {launch.total} processes, and this job has {pods * processes}; "
            "check clients.replicas and processesPerPod"
        )
    elif processes != slots:
        notes.append(f"each pod runs {processes} of mpirun's processes, though slotsPerWorker is {slots}")
    return processes


def _drop_probes(settings: Json, notes: list[str]) -> None:
    main = main_container(settings.get("podTemplate", {}))
    for probe in _PROBES:
        if main.pop(probe, None):
            notes.append(f"left out the workers' {probe}, since they no longer run sshd")


def _split_at_python(words: list[str]) -> tuple[list[str], list[str]]:
    script = shell_script(words)
    if script is not None and len(words) == 3 and not _SHELL_SYNTAX.search(script.strip()):
        try:
            words = shlex.split(script)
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
