"""Recording a program, and replaying one of its ranks."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.commands import DEBUGJOB, PATIENCE, Running
from tests.support.jobs import LocalRun, write_job

PROGRAMS = Path(__file__).parent / "programs"
EXACT = "sent what was recorded, bit for bit"


def record(directory, program, arguments=(), record=(1,), debug=None, environment=None, code=0, **spec):
    """Returns the job's output. `program` is source, or the name of one in programs/."""
    source = program if "\n" in program else (PROGRAMS / f"{program}.py").read_text()
    spec = {"ranks": 2, "command": [sys.executable, "main.py", *map(str, arguments)], **spec}
    env = [{"name": name, "value": str(value)} for name, value in (environment or {}).items()]
    debug = {"record": list(record), "onException": "Exit", **(debug or {})}
    with LocalRun(write_job(directory, source, env=env, debug=debug, **spec), name=spec.get("name", "job")) as job:
        assert job.finish() == code, job.output
        return job.output


def replay(directory, *flags, code=0, answer=""):
    command = [*DEBUGJOB, "replay", *map(str, flags or ("--local", "job"))]
    result = subprocess.run(
        command,
        cwd=directory,
        input=answer,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=PATIENCE,
    )
    assert result.returncode == code, result.stdout
    assert "internal error" not in result.stdout
    assert "cannot adapt" not in result.stdout
    return result.stdout


def replaying(directory, *flags):
    return Running([*DEBUGJOB, "replay", *flags], cwd=directory)


def digest(output, rank=1):
    (found,) = re.findall(rf"digest of rank {rank}: (\w{{64}})", output)
    return found
