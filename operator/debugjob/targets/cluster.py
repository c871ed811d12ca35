"""A job on a cluster."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from datetime import datetime

from ..api import names
from ..api.load import parse_job
from ..api.model import Json
from ..api.spec import DebugJob
from ..api.status import JobStatus
from ..errors import UserError
from ..kube.client import ApiError, Kube, resource_path
from ..kube.portforward import forward_port
from ..wire.text import LineSplitter
from .target import NoSuchJob, Snapshot, may_pass

_FRESH_SECONDS = 0.2  # every rank's log and forward asks for the job
_POLL_SECONDS = 0.3
_NOT_INSTALLED = "this cluster has no DebugJob API; install the chart, or add --local for a local run"


def _snapshot(stored: Json) -> Snapshot:
    job = parse_job(stored, f"the stored job {stored['metadata']['name']}")
    created = datetime.fromisoformat(stored["metadata"]["creationTimestamp"])
    return Snapshot(job, JobStatus.model_validate(stored.get("status", {})), created)


async def list_jobs(kube: Kube, namespace: str | None) -> list[Snapshot]:
    try:
        return [_snapshot(item) async for item in kube.items(resource_path(names.PLURAL, namespace))]
    except ApiError as error:
        raise UserError(_NOT_INSTALLED) if error.status == 404 else error from None


class ClusterTarget:
    shares_files = False

    def __init__(self, kube: Kube, name: str) -> None:
        self.kube, self.name = kube, name
        self._path = resource_path(names.PLURAL, kube.namespace, name)
        self._reading = asyncio.Lock()
        self._latest: tuple[float, Snapshot] | None = None

    async def read(self) -> Snapshot:
        async with self._reading:
            if self._latest is None or time.monotonic() - self._latest[0] > _FRESH_SECONDS:
                try:
                    stored = await self.kube.request("GET", self._path)
                except ApiError as error:
                    if error.status != 404:
                        raise
                    missing = f"there is no DebugJob {self.name} in namespace {self.kube.namespace}; see debugjob list"
                    raise NoSuchJob(
                        f"{missing}, or add --local" if self.name in str(error) else _NOT_INSTALLED
                    ) from None
                self._latest = time.monotonic(), _snapshot(stored)
            return self._latest[1]

    async def create(self, job: DebugJob) -> None:
        document = job.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
        kept = {key: value for key, value in document["metadata"].items() if key in ("name", "labels", "annotations")}
        self._latest = None
        try:
            await self.kube.request("POST", self._path.rpartition("/")[0], {**document, "metadata": kept})
        except ApiError as error:
            raise (
                UserError(_NOT_INSTALLED) if error.status == 404 and "namespace" not in str(error) else error
            ) from None

    async def delete(self) -> None:
        await self.read()
        self._latest = None
        await self.kube.request("DELETE", self._path)

    async def open(self, snapshot: Snapshot, pod: int) -> socket.socket:
        return await forward_port(self.kube, names.rank_name(self.name, pod), snapshot.job.spec.debug.port)

    async def log(self, pod: int, follow: bool) -> AsyncIterator[str]:
        seen = ""  # the latest line's time, so that a stream that broke repeats nothing
        read_whole = 0  # the attempt whose log has been read to its end
        while True:
            try:
                snapshot = await self.read()
                rank, status = snapshot.rank(pod), snapshot.status
                if rank and rank.state != "Pending" and read_whole != status.attempt:
                    before = seen
                    async for stamp, line in self._stamped_lines(pod, follow, seen):
                        if stamp > before:
                            seen = max(seen, stamp)
                            yield line
                    read_whole = status.attempt if rank.state != "Running" else 0
                if not follow or status.finished:
                    return
            except NoSuchJob:
                return
            except ApiError as error:
                if not (follow and may_pass(error)):
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    async def _stamped_lines(self, pod: int, follow: bool, since: str) -> AsyncIterator[tuple[str, str]]:
        path = f"{resource_path('pods', self.kube.namespace, names.rank_name(self.name, pod))}/log"
        query = {"container": names.MAIN_CONTAINER, "timestamps": "true", "follow": str(follow).lower()}
        splitter, stamp, in_stamp = LineSplitter(), b"", True
        try:
            async for chunk in self.kube.stream(path, **query, **({"sinceTime": since} if since else {})):
                for piece in chunk.splitlines(keepends=True):
                    if in_stamp:  # which a chunk may end in
                        more, space, piece = piece.partition(b" ")
                        stamp, in_stamp = stamp + more, not space
                    for line in splitter.feed(piece, time.monotonic()):
                        yield stamp.decode(), line
                    if piece.endswith(b"\n"):
                        stamp, in_stamp = b"", True
        except ApiError as error:
            if error.status not in (400, 404):  # it never started, or its pod is gone
                raise
        for line in splitter.flush():
            yield stamp.decode(), line
