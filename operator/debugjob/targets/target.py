"""A job as the user's tools see it, wherever it runs."""

import socket
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from ..api.model import Json
from ..api.spec import DebugJob
from ..api.status import JobStatus, RankStatus
from ..errors import UserError
from ..wire.ranks import name_ranks

LOG_TAIL_BYTES = 64 * 1024


class NoSuchJob(UserError):
    pass


@dataclass(frozen=True)
class Snapshot:
    job: DebugJob
    status: JobStatus
    created: datetime
    is_ours: bool = True  # otherwise the spec is a stand-in, and the pods are the nodes that we were given

    def to_json(self) -> Json:
        return {**self.job.to_json(), "status": self.status.to_json()}

    def rank(self, pod: int) -> RankStatus | None:
        ranks = self.status.ranks or []
        return ranks[pod] if pod < len(ranks) else None

    def pods_of(self, ranks: frozenset[int] | None) -> list[int]:
        """The pods, by their RANK, that hold these of torch's ranks."""
        spec = self.job.spec
        if not self.is_ours:
            return list(range(spec.world_size))
        total = spec.world_size * spec.processes_per_pod
        if beyond := [rank for rank in ranks or () if rank >= total]:
            raise UserError(f"{self.job.metadata.name} has no {name_ranks(beyond)}; it has {name_ranks(range(total))}")
        return sorted({rank // spec.processes_per_pod for rank in ranks} if ranks else range(spec.world_size))

    def require_debuggable(self) -> None:
        name = self.job.metadata.name
        if not self.job.spec.debug.enabled:
            raise UserError(f"{name} has debug.enabled: false; set it to true and start the job again")
        if self.status.finished:
            raise UserError(f"{name} has {self.status.phase.lower()} ({self.status.message}); start it again")


@dataclass
class Record:
    """What is kept of a pod outside it."""

    notes: str = ""
    log: str = ""
    containers: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)  # warnings


class Target(Protocol):
    name: str
    arguments: str  # that name it on a command line
    shares_files: bool  # it runs on this machine

    async def read(self) -> Snapshot:
        """Raises NoSuchJob."""

    async def open(self, snapshot: Snapshot, pod: int) -> socket.socket:
        """A stream to a pod's debug port. Raises OSError or UserError."""

    def log(self, pod: int, follow: bool) -> AsyncIterator[str]:
        """A pod's lines. Following ends when the job does."""

    async def records(self, ended: Collection[int], with_logs: bool) -> dict[int, Record]:
        """By pod. Only those that have `ended` get the end of their log."""


def may_pass(error: Exception) -> bool:
    """Whether trying again could help."""
    return not isinstance(error, NoSuchJob) and getattr(error, "status", 0) not in (401, 403)
