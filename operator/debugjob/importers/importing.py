"""From files of any kind that we know to the text of a DebugJob."""

import re
import sys
from pathlib import Path

from ..api import jsonc
from ..api.load import parse_job
from ..api.model import Json
from ..api.names import API_VERSION, KIND
from ..api.yaml_text import MAX_BYTES, from_yaml, to_yaml
from ..errors import UserError
from ..plan.launchers import warnings
from ..wire.text import printable
from . import launch_json
from .kubernetes import READERS
from .reading import Fields, Imported

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(//|/\*|\{\s*("|//|/\*))')


def _documents(path: Path) -> list[Json]:
    origin = "standard input" if str(path) == "-" else str(path)
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if _JSON_START.match(data):
        loaded = [jsonc.parse(jsonc.decode(data, origin), origin).value]
    else:
        loaded = from_yaml(data, origin)
    lists = (d["items"] if isinstance(d, dict) and isinstance(d.get("items"), list) else [d] for d in loaded)
    return [document for documents in lists for document in documents if isinstance(document, dict)]


def _name(document: Json) -> object:
    return Fields(document, "").inside("metadata").take("name")


def _convert(documents: list[Json], path: Path, name: str | None) -> Imported:
    if launches := [document for document in documents if "configurations" in document or "launch" in document]:
        folder = path.absolute().parent
        return launch_json.configuration(
            launch_json.choose(launches[0], name), folder.parent if folder.name == ".vscode" else folder
        )
    jobs = [document for document in documents if str(document.get("kind")) in READERS]
    chosen = [job for job in jobs if name in (None, _name(job))]
    if not jobs:
        raise UserError(f"it holds no {', '.join(READERS)} or launch configuration")
    if len(chosen) != 1:
        raise UserError(f"choose one job with --name: {', '.join(str(_name(job)) for job in jobs)}")
    fields, others = Fields(chosen[0], ""), [document for document in documents if document not in jobs]
    imported = READERS[chosen[0]["kind"]](fields, others)
    imported.notes += [f"left out {left}" for left in fields.left_over()]
    imported.notes += [
        f"left out the {other.get('kind')} {_name(other)}; apply it yourself if it is needed" for other in others
    ]
    return imported


def import_job(paths: list[Path], name: str | None, image: str | None) -> tuple[str, list[str]]:
    documents = [document for path in paths for document in _documents(path)]
    try:
        imported = _convert(documents, paths[0], name)
    except UserError as error:
        raise UserError(f"cannot import {paths[0]}: {error}") from None
    if image:
        for role in ("federator", "clients"):
            imported.spec.get(role, {}).pop("image", None)
        imported.spec = {"image": image, **{key: value for key, value in imported.spec.items() if key != "image"}}
    return job_text(imported, f"the job made from {paths[0]}")


def job_text(imported: Imported, origin: str) -> tuple[str, list[str]]:
    """The file, with its notes as comments, and the notes."""
    document = {"apiVersion": API_VERSION, "kind": KIND, "metadata": imported.metadata, "spec": imported.spec}
    spec = parse_job(document, origin).spec
    notes = [*imported.notes, *warnings(spec)]
    if not all(spec.image or role.image for role in spec.roles):
        notes.append("it has no image, so it runs only locally; for a cluster, set spec.image")
    notes = [" ".join(printable(note).split()) for note in dict.fromkeys(notes)]
    return "".join(f"# {note}\n" for note in notes) + to_yaml(document), notes
