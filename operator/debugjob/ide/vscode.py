"""launch.json, and the tasks that open each configuration's port."""

from pathlib import Path

from ..api import jsonc
from ..api.model import Json
from ..errors import UserError
from .entries import Entry, Setup
from .merging import Document


def files(setup: Setup, project: Path) -> dict[Path, str | None]:
    launch_path, tasks_path = project / ".vscode/launch.json", project / ".vscode/tasks.json"
    launch, tasks = _open(launch_path, "0.2.0"), _open(tasks_path, "2.0.0")
    launch.merge("configurations", "name", [_configuration(entry) for entry in setup.entries], setup.is_rank_name)
    ranks = [entry.name for entry in setup.entries if entry.is_one_rank]
    compound = {"name": setup.compound_name, "configurations": ranks, "stopAll": True}
    launch.merge("compounds", "name", [compound], setup.is_rank_name)
    tasks.merge("tasks", "label", [_task(setup, entry) for entry in setup.entries], setup.is_rank_name)
    return {launch_path: launch.text, tasks_path: tasks.text}


def _open(path: Path, version: str) -> Document:
    return Document(jsonc.read_text(path) if path.exists() else "", str(path), version)


def _configuration(entry: Entry) -> Json:
    return {
        "name": entry.name,
        "type": "debugpy",
        "request": "attach",
        "connect": {"host": "127.0.0.1", "port": entry.port},
        "preLaunchTask": f"debugjob {entry.name}",
    }


def _task(setup: Setup, entry: Entry) -> Json:
    for word in (str(setup.program), *entry.arguments):
        if "${" in word:
            raise UserError(f"VS Code would read ${{...}} in {word} as a variable; rename it")
    return {
        "label": f"debugjob {entry.name}",
        "type": "process",  # no shell reads the arguments
        "command": str("${workspaceFolder}" / setup.program),
        "args": [*setup.program_arguments, *entry.serving_in_background],
        "options": {"cwd": "${workspaceFolder}"},
        "presentation": {"reveal": "silent"},
        "problemMatcher": [],
        "hide": True,
    }
