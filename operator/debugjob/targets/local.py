"""A job that `debugjob run` runs on this machine."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from ..evidence.snapshot import Snapshot
from ..wire.records import PodIndex
from ..wire.text import LineSplitter
from .runs import LAST_WORDS, NOTES, Run, all_runs
from .target import LOG_TAIL_BYTES, NoSuchJob, Remains

_POLL_SECONDS = 0.1


def is_running_locally(name: str) -> bool:
    return any(found.job.metadata.name == name and not found.status.finished for _, found in all_runs())


class LocalTarget:
    shares_files = True

    def __init__(self, name: str, run: Run | None = None) -> None:
        self.name, self._run, self.arguments = name, run, f"--local {name}"

    @property
    def run(self) -> Run:
        self._run = self._run or next((run for run, found in all_runs() if found.job.metadata.name == self.name), None)
        if self._run is None:
            raise NoSuchJob(
                f"there is no local run named {self.name}; start one with debugjob run, or see list --local"
            )
        return self._run

    async def read(self) -> Snapshot:
        try:
            return self.run.read()
        except FileNotFoundError:
            raise NoSuchJob(f"the local run {self.name} has been removed") from None

    async def open(self, snapshot: Snapshot, pod: int) -> socket.socket:
        rank = snapshot.rank(pod)
        if rank is None or rank.endpoint is None:
            raise ConnectionRefusedError(f"rank {pod} has no debug port")
        return await connect("127.0.0.1", int(rank.endpoint.rpartition(":")[2]))

    async def log(self, pod: int, follow: bool) -> AsyncIterator[str]:
        splitter = LineSplitter()
        with self.run.log_path(pod).open("rb") as file:
            while True:
                is_last = not follow or not self.run.is_live()
                while data := file.read(64 * 1024):
                    for line in splitter.feed(data, time.monotonic()):
                        yield line
                if is_last:
                    break
                await asyncio.sleep(_POLL_SECONDS)
        for line in splitter.flush():
            yield line

    async def remains(
        self, with_logs: Collection[PodIndex], with_last_words: Collection[PodIndex]
    ) -> dict[int, Remains]:
        pods = range((await self.read()).job.spec.world_size)
        remains = {pod: Remains(_tail(self.run.rank_directory(pod) / NOTES)) for pod in pods}
        for pod in with_logs:
            remains[pod].log = _tail(self.run.log_path(pod))
        for pod in with_last_words:
            with contextlib.suppress(FileNotFoundError):
                remains[pod].last_words = (self.run.rank_directory(pod) / LAST_WORDS).read_text(errors="replace")
        return remains


def _tail(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - LOG_TAIL_BYTES, 0))
        return file.read(LOG_TAIL_BYTES).decode(errors="replace")
    return ""


async def connect(host: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (host, port))
    except BaseException:
        connection.close()
        raise
    return connection
