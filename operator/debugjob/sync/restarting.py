"""Sends source to every pod, and reruns all ranks in the pods that they have."""

import asyncio
import base64
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator

from ..api.model import Json
from ..errors import UserError
from ..evidence.snapshot import Snapshot
from ..targets.requests import SidecarLine
from ..targets.target import Target
from ..wire.ranks import name_ranks
from .source import SourceFile

_PIECE_BYTES = 512 * 1024
_PATIENCE_SECONDS = 60.0
_PROGRESS_SECONDS = 1.0
_STARTING_SECONDS, _RETRY_SECONDS = 30.0, 0.5


@contextlib.asynccontextmanager
async def lines_to(target: Target, snapshot: Snapshot) -> AsyncIterator[list[SidecarLine]]:
    async with contextlib.AsyncExitStack() as stack:

        async def connect(pod: int) -> SidecarLine:
            """A sidecar that is starting, or starting again, drops the connection."""
            deadline = time.monotonic() + _STARTING_SECONDS
            while True:
                line = await stack.enter_async_context(SidecarLine.over(await target.open(snapshot, pod), pod))
                try:
                    await _ask(line, "describe")
                except UserError:
                    if line.is_connected or time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    return line

        lines = await asyncio.gather(*map(connect, snapshot.pods_of(None)), return_exceptions=True)
        for error in (line for line in lines if isinstance(line, BaseException)):
            raise UserError(f"cannot reach every rank: {error}") if isinstance(error, OSError) else error
        yield [line for line in lines if isinstance(line, SidecarLine)]


async def _ask(line: SidecarLine, name: str, **arguments: object) -> Json:
    try:
        return await asyncio.wait_for(line.ask(name, **arguments), _PATIENCE_SECONDS)
    except TimeoutError:
        raise UserError(f"rank {line.pod} does not answer; see debugjob status") from None


async def ask_all(lines: Collection[SidecarLine], name: str, **arguments: object) -> list[Json]:
    return await asyncio.gather(*(_ask(line, name, **arguments) for line in lines))


def _batches(files: dict[str, SourceFile], paths: list[str]) -> Iterator[tuple[list[Json], int]]:
    batch: list[Json] = []
    size = 0
    for path in paths:
        try:
            data = files[path].path.read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {files[path].path}: {error.strerror}; try again") from None
        for start in range(0, len(data) or 1, _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            ends = {"isFirst": start == 0, "isLast": start + _PIECE_BYTES >= len(data)}
            batch.append(
                {
                    "path": path,
                    "data": base64.b64encode(piece).decode(),
                    "isExecutable": files[path].is_executable,
                    **ends,
                }
            )
            size += len(piece)
            if size >= _PIECE_BYTES or len(batch) >= 500:
                yield batch, size
                batch, size = [], 0
    if batch:
        yield batch, size


async def send(lines: list[SidecarLine], files: dict[str, SourceFile], say: Callable[[str], None]) -> None:
    answers = await ask_all(lines, "compare", digests={path: file.digest for path, file in files.items()})
    # Only what we offered is ever read, whatever a pod asks for.
    needed = {
        line: set(map(str, answer.get("needed") or ())) & files.keys()
        for line, answer in zip(lines, answers, strict=True)
    }
    paths = sorted(set().union(*needed.values()))
    total, sent, shown_at = sum(files[path].size for path in paths), 0, time.monotonic()
    for batch, size in _batches(files, paths):
        await asyncio.gather(
            *(_ask(line, "write", pieces=[p for p in batch if p["path"] in needed[line]]) for line in lines)
        )
        sent += size
        if time.monotonic() - shown_at > _PROGRESS_SECONDS:
            say(f"syncing: {sent / 1e6:.1f} of {total / 1e6:.1f} MB")
            shown_at = time.monotonic()
    say(f"synced {len(paths)} of {len(files)} files ({total / 1000:.0f} kB)")


async def rerun(lines: list[SidecarLine], files: dict[str, SourceFile] | None, say: Callable[[str], None]) -> None:
    """Every rank is prepared before any is halted, and halted before any starts, so that no two runs ever meet."""
    await ask_all(lines, "prepare", expectsSource=files is not None)
    try:
        await ask_all(lines, "halt")
        if files is not None:
            await send(lines, files, say)
    except UserError as error:
        if files is not None:  # some pods would run other code than the rest
            raise UserError(f"{error}; no rank starts until it has all the source, so run debugjob restart") from None
        await asyncio.gather(*(_ask(line, "start") for line in lines), return_exceptions=True)
        raise
    starts = await asyncio.gather(*(_ask(line, "start") for line in lines), return_exceptions=True)
    failures = {line.pod: start for line, start in zip(lines, starts, strict=True) if isinstance(start, Exception)}
    if failures:
        cause = next(iter(failures.values()))
        raise UserError(f"{name_ranks(failures)} did not start again: {cause}; run debugjob restart once more")
