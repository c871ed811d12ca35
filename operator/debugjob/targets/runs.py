"""Where local runs keep their record, logs and sockets, so that other commands can find them."""

import json
import os
import shutil
import stat
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from ..api.load import parse_stored_job
from ..api.spec import DebugJob
from ..api.status import JobStatus
from ..errors import UserError
from ..evidence.snapshot import Snapshot
from ..platforms import can_run_jobs

NOTES, LAST_WORDS = "exit-notes", "last-words.json"  # in a rank's directory
REPLAY_SUFFIX = "-replay"
_KEPT_RUNS = 20  # and as many replays, which must not push their recordings out


def runs_directory() -> Path:
    """Not under TMPDIR, which editors and shells set differently, and which can be too long for a socket."""
    is_posix = can_run_jobs()
    usual = f"/tmp/debugjob-{os.getuid()}" if is_posix else Path(tempfile.gettempdir(), "debugjob")  # a user's own
    path = Path(os.environ.get("DEBUGJOB_RUNS_DIR") or usual)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = path.lstat()
    except OSError as error:
        raise UserError(f"cannot use {path}: {error.strerror}; set DEBUGJOB_RUNS_DIR to another directory") from None
    if is_posix and (found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & stat.S_IWOTH):
        raise UserError(f"{path} is not yours alone; remove it, or set DEBUGJOB_RUNS_DIR to another directory")
    return path


def take_lock(file: IO[str]) -> None:
    """Until the file is closed."""
    if can_run_jobs():
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)


@dataclass(frozen=True)
class Run:
    directory: Path

    @classmethod
    def create(cls, name: str) -> tuple["Run", IO[str]]:
        """The run counts as live for as long as the returned file is open."""
        ended = [(run, snapshot) for run, snapshot in all_runs() if not run.is_live()]
        counts: Counter[bool] = Counter()
        for run, snapshot in ended:
            is_replay = snapshot.job.metadata.name.endswith(REPLAY_SUFFIX)
            counts[is_replay] += 1
            if snapshot.job.metadata.name == name or counts[is_replay] > _KEPT_RUNS:
                run.remove()
        run = cls(Path(tempfile.mkdtemp(prefix="run-", dir=runs_directory())))
        lock = (run.directory / "lock").open("w")
        take_lock(lock)
        return run, lock

    def is_live(self) -> bool:
        import fcntl

        try:
            with (self.directory / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def rank_directory(self, rank: int) -> Path:
        return self.directory / str(rank)

    def log_path(self, rank: int) -> Path:
        return self.rank_directory(rank) / "log"

    def write(self, job: DebugJob, status: JobStatus) -> None:
        draft = self.directory / "run.json.new"
        draft.write_text(json.dumps({**job.to_json(), "status": status.to_json()}))
        draft.replace(self.directory / "run.json")

    def read(self) -> Snapshot:
        is_live = self.is_live()  # first, or a run that ends in between would look killed
        record = json.loads((self.directory / "run.json").read_text())
        status = JobStatus.model_validate(record["status"])
        if not is_live and not status.finished:
            ranks = [rank.stopped("RunnerKilled") for rank in status.ranks or ()]
            lost = {"phase": "Failed", "reason": "RunnerKilled", "message": "debugjob run was killed"}
            status = status.with_ranks(ranks).model_copy(update=lost)
        created = datetime.fromtimestamp((self.directory / "lock").stat().st_mtime, UTC)
        return Snapshot(parse_stored_job(record, str(self.directory)), status, created)


def all_runs() -> list[tuple[Run, Snapshot]]:
    """Those still running first, then the newest."""
    runs = []
    for run in map(Run, runs_directory().glob("run-*")):
        try:
            runs.append((run, run.read()))
        except (OSError, ValueError, UserError):
            continue  # being made or removed
    return sorted(runs, key=lambda pair: (not pair[1].status.finished, pair[1].created), reverse=True)
