"""How this process was started, and on what: a recording's header."""

from __future__ import annotations

import json
import os
import platform
import socket
import sys

from ...wire import environment
from ...wire.recording import Header, Machine, is_a_setting, is_from_a_launcher
from .. import process
from ..kinds import WORKER, python_arguments

child = ""  # see Header
_started: dict[str, object] = {}


def note_start() -> None:
    """Before the program can change any of it. A child of multiprocessing is replayed by its parent's command."""
    agent = process.current
    if agent.kind == WORKER and environment.RECORD_ORIGIN in os.environ:
        _started.update(json.loads(os.environ[environment.RECORD_ORIGIN]))
        return
    kept = {name: value for name, value in os.environ.items() if is_from_a_launcher(name, value)}
    names = [name for name in agent.settings.get(environment.RECORD_NAMES, "").split(",") if name in os.environ]
    secret = agent.settings.get(environment.RECORD_SECRETS, "").split(",")
    kept |= {name: os.environ[name] for name in names if is_a_setting(name, os.environ[name])}
    _started.update(
        arguments=python_arguments()[1:],
        directory=os.getcwd(),
        files=os.environ.get("DEBUGJOB_FILES", ""),
        environment={name: value for name, value in kept.items() if name not in secret},
        left_out=[name for name in (*names, *secret) if name and (name in secret or name not in kept)],
    )
    os.environ[environment.RECORD_ORIGIN] = json.dumps(_started)


def machine() -> Machine:
    torch = sys.modules["torch"]
    processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return Machine(str(torch.__version__), processor, torch.get_num_threads())


def header(rank: int, world_size: int, entropy: str) -> Header:
    here = {"host": socket.gethostname(), "python": sys.executable, "machine": machine(), "child": child}
    return Header(rank, world_size, entropy=entropy, **here, **_started)  # type: ignore[arg-type]
