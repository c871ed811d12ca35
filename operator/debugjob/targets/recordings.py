"""Brings a rank's recording to this machine: from a local run, a pod, or a saved file."""

import asyncio
import base64
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from ..errors import UserError
from ..evidence import saved
from ..evidence.snapshot import Snapshot
from ..wire import environment, recording
from ..wire.ranks import name_ranks
from ..wire.records import Rank
from .local import LocalTarget
from .requests import SidecarLine
from .runs import runs_directory, take_lock
from .saved import SavedTarget
from .target import NoSuchJob, Target

_FOLLOW_SECONDS = 0.5
_MOST_PASSES = 5  # over a recording whose old segments go while it is fetched
_KEPT_COPIES = 5  # of jobs

Say = Callable[[str], None]


def _in_archive(rank: int) -> str:
    return f"recordings/rank-{rank}"


@contextlib.asynccontextmanager
async def open_recording(target: Target, rank: int, say: Say) -> AsyncIterator[Path]:
    """A directory that stays as it is, though the job may go on or be run again."""
    snapshot = await target.read()
    recorded = snapshot.job.spec.debug.record or []
    snapshot.pods_of(frozenset([rank]))  # which refuses one that does not exist
    if rank not in recorded:
        others = f"it records {name_ranks(recorded)}" if recorded else "it records nothing"
        raise UserError(
            f"{target.name} has no recording of rank {rank}: {others}; add {rank} to debug.record, and rerun"
        )
    with scratch() as directory:
        if isinstance(target, SavedTarget):
            _extract(target.path, rank, directory)
        elif isinstance(target, LocalTarget):
            pod = target.run.rank_directory(snapshot.pod_of(Rank(rank)))
            pin(pod / f"{environment.RECORDING_PREFIX}{rank}", directory)
        else:
            pin(await _fetch(target, snapshot, rank, say), directory)
        if not recording.segments(str(directory)):
            raise UserError(
                f"rank {rank} of {target.name} has recorded nothing; it starts at init_process_group, init_rpc or "
                f"its first optimizer step. See: debugjob logs {target.arguments}"
            )
        yield directory


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="replay-", dir=runs_directory()) as directory:
        yield Path(directory)


def pin(source: Path, directory: Path) -> None:
    for path in recording.segments(str(source)) if source.is_dir() else ():
        with contextlib.suppress(FileNotFoundError):  # dropped just now
            try:
                os.link(path, directory / os.path.basename(path))
            except OSError:  # another file system
                (directory / os.path.basename(path)).symlink_to(os.path.realpath(path))


def _extract(path: Path, rank: int, directory: Path) -> None:
    members = []
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    with saved.open_archive(path) if is_archive else contextlib.nullcontext() as archive:
        for member in archive.infolist() if archive else ():
            folder, _, name = member.filename.rpartition("/")
            if folder == _in_archive(rank) and recording.SEGMENT.fullmatch(name):
                members.append(member)
        if archive is None or not members:
            raise UserError(f"{path} has no recording of rank {rank}; save the job again with --recordings")
        if sum(member.file_size for member in members) > shutil.disk_usage(directory).free:
            raise UserError(f"{directory.parent} has no room for the recording; free some, or set DEBUGJOB_RUNS_DIR")
        for member in members:
            with archive.open(member) as source, (directory / member.filename.rpartition("/")[2]).open("wb") as copy:
                shutil.copyfileobj(source, copy)


@contextlib.asynccontextmanager
async def files_to_save(target: Target, ranks: frozenset[int] | None, say: Say) -> AsyncIterator[dict[str, Path]]:
    """By their names in the archive. Without `ranks`, of all that are recorded."""
    recorded = set((await target.read()).job.spec.debug.record or ())
    wanted = sorted(recorded if ranks is None else recorded & ranks)
    files: dict[str, Path] = {}
    if not wanted and ranks != frozenset():
        raise UserError(f"{target.name} records none of those ranks; set debug.record, or leave out --recordings")
    async with contextlib.AsyncExitStack() as stack:
        for rank in wanted:
            try:
                directory = await stack.enter_async_context(open_recording(target, rank, say))
            except UserError as error:
                if rank == wanted[-1] and not files:
                    raise
                say(f"warning: {error}")
                continue
            files |= {f"{_in_archive(rank)}/{path.name}": path for path in sorted(directory.iterdir())}
        yield files


# From a pod


def _copy_of(snapshot: Snapshot, rank: int) -> Path:
    copies, metadata = runs_directory() / "recordings", snapshot.job.metadata
    own = copies / f"{metadata.name}-{Path(metadata.uid or '').name}"
    if not own.exists():
        for old in sorted(copies.glob("*"), key=lambda path: path.stat().st_mtime)[: -_KEPT_COPIES + 1]:
            shutil.rmtree(old, ignore_errors=True)
    (own / f"rank-{rank}").mkdir(parents=True, exist_ok=True)
    return own / f"rank-{rank}"


async def _fetch(target: Target, snapshot: Snapshot, rank: int, say: Say) -> Path:
    copy, pod = _copy_of(snapshot, rank), snapshot.pod_of(Rank(rank))
    status, problem = snapshot.rank(pod), "its pod is not running"
    if status and status.state == "Running":
        try:
            async with SidecarLine.over(await target.open(snapshot, pod), pod) as line:
                say(f"fetching the recording of rank {rank}")
                await _update(line, rank, copy, follows=False)
            return copy
        except (OSError, UserError) as error:
            problem = str(error)
    if recording.segments(str(copy)):
        say(f"using the copy that was fetched earlier, since {problem}")
        return copy
    if path := snapshot.job.spec.debug.record_path:
        fix = f"copy {path}/{target.name} from its volume, and give that to replay --from"
    else:
        fix = "next time fetch it while the rank runs or holds, keep debugjob up running, or set debug.recordPath"
    raise UserError(f"cannot fetch the recording of rank {rank}: {problem}; {fix}")


async def _update(line: SidecarLine, rank: int, copy: Path, follows: bool) -> bool:
    """Returns whether the recording is final."""
    with (copy / "lock").open("w") as lock:
        await asyncio.to_thread(take_lock, lock)  # `up` and `replay` may both be at it
        for _ in range(_MOST_PASSES):
            listing = await line.ask("recording", rank=rank, follows=follows)
            sizes = {name: size for name, size in listing["sizes"].items() if recording.SEGMENT.fullmatch(name)}
            for path in recording.segments(str(copy)) if sizes else ():
                if os.path.basename(path) not in sizes:
                    os.remove(path)
            if all([await _update_segment(line, rank, copy / name, sizes[name]) for name in sorted(sizes)]):
                break
    return bool(listing["isFinal"])


async def _update_segment(line: SidecarLine, rank: int, path: Path, size: int) -> bool:
    with path.open("ab") as file:
        while file.tell() < size:
            data = base64.b64decode((await line.ask("read", rank=rank, segment=path.name, offset=file.tell()))["data"])
            if not data:
                path.unlink()
                return False
            file.write(data)
    return True


async def follow_recordings(target: Target, say: Say) -> None:
    """Keeps a copy of each, until the job has ended."""

    async def follow(rank: int) -> None:
        copy = None
        while not (snapshot := await target.read()).status.finished:
            pod = snapshot.pod_of(Rank(rank))
            if (status := snapshot.rank(pod)) and status.state == "Running":
                with contextlib.suppress(OSError, UserError):  # it is starting, or has ended
                    copy = _copy_of(snapshot, rank)
                    async with SidecarLine.over(await target.open(snapshot, pod), pod) as line:
                        while not await _update(line, rank, copy, follows=True):
                            await asyncio.sleep(_FOLLOW_SECONDS)
                        await line.ask("recording", rank=rank, follows=False)
            await asyncio.sleep(_FOLLOW_SECONDS)
        if copy and recording.segments(str(copy)):
            say(f"kept the recording of rank {rank}; run: debugjob replay {target.arguments} --rank {rank}")

    with contextlib.suppress(NoSuchJob):
        await asyncio.gather(*map(follow, set((await target.read()).job.spec.debug.record or ())))
