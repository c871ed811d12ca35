"""The file that `debugjob save` writes; docs/saved-jobs.md has its format."""

import contextlib
import functools
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..api.load import parse_stored_job
from ..api.model import Json
from ..api.status import JobStatus
from ..errors import UserError
from ..wire.records import Record, to_wire
from .pods import Evidence, Pod
from .snapshot import Snapshot

FORMAT, VERSION = "debugjob-evidence", 1
MOST_BYTES = 512 * 2**20
_IN_AN_ARCHIVE = "evidence.json"
# The rest of a spec may hold secrets, and no rule reads it.
_KEPT_OF_THE_SPEC = ("debug", "masterPort", "processesPerPod", "successPolicy")


@dataclass(frozen=True)
class _File(Record):
    job: Json
    status: JobStatus
    created: datetime
    is_ours: bool
    job_arguments: str
    pods: tuple[Pod, ...]


@functools.cache
def _files() -> TypeAdapter[_File]:
    return TypeAdapter(_File)


def to_text(evidence: Evidence) -> str:
    snapshot = evidence.snapshot
    job = snapshot.job.to_json()
    spec = {key: job["spec"][key] for key in _KEPT_OF_THE_SPEC}
    spec |= {"command": ["left-out"], "clients": {"replicas": snapshot.job.spec.clients.replicas}}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "job": {**job, "metadata": {"name": snapshot.job.metadata.name}, "spec": spec},
        "status": snapshot.status.to_json(),
        "created": snapshot.created.isoformat(),
        "isOurs": snapshot.is_ours,
        "jobArguments": evidence.job_arguments,
        "pods": to_wire(evidence.pods),
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def from_bytes(data: bytes, origin: str) -> Evidence:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = f"is cut short, or has a comment, a trailing comma or other text that is not JSON ({error})"
        raise UserError(f"{origin} {cause}; write it again with debugjob save") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UserError(f"{origin} is not a saved job; write one with: debugjob save JOB FILE")
    if document.get("version") not in (VERSION, str(VERSION)):
        raise UserError(f"{origin} has format version {document.get('version')}, not {VERSION}; upgrade debugjob")
    try:
        file = _files().validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{origin} is damaged at {where} ({first['msg']}); write it again with debugjob save") from None
    snapshot = Snapshot(parse_stored_job(file.job, origin), file.status, file.created, file.is_ours)
    return Evidence(snapshot, file.pods, file.job_arguments)


def load(path: Path) -> Evidence:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] == b"PK":
                with open_archive(path) as archive, archive.open(_IN_AN_ARCHIVE) as inner:
                    data: bytes | None = inner.read(MOST_BYTES + 1)
            else:
                data = file.read(MOST_BYTES + 1) if path.stat().st_size <= MOST_BYTES else None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; give a file that debugjob save wrote") from None
    if data is None or len(data) > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES // 2**20} MiB, which no saved job is; check the path")
    return from_bytes(data, str(path))


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """A job that was saved with its recordings."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise UserError(f"{path} is cut short or damaged ({error}); copy it again, or save the job again") from None


def store(evidence: Evidence, path: Path, recordings: Mapping[str, Path] | None = None) -> None:
    """An earlier file stays whole unless the new one is. `recordings` are files, by their names in the archive."""
    text = to_text(evidence)
    if len(text) > MOST_BYTES:
        raise UserError(f"the evidence is over {MOST_BYTES // 2**20} MiB; save fewer ranks with --ranks")
    draft = path.with_name(f".{path.name}.new")
    try:
        if recordings:
            draft.touch(0o600)
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(_IN_AN_ARCHIVE, text)
                for name, file in recordings.items():
                    archive.write(file, name)
        else:
            draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise UserError(f"cannot write {path}: {error.strerror}; give another path") from None
