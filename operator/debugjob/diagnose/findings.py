"""What rules find, and the answer that is made of it."""

import enum
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from ..wire.records import Frame, Rank
from .kinds import Kind

# A doubtful finding is a check's warning, and never leads.
Verdict = Literal["healthy", "slow", "stuck", "failed", "waiting", "paused", "unknown", "suspect", "doubtful"]


class Support(enum.IntEnum):
    """How much speaks for a finding. The best supported one leads."""

    PROGRESS = enum.auto()  # seen for a moment, which any sign of trouble outweighs
    TENTATIVE = enum.auto()  # it may pass by itself
    BLIND = enum.auto()  # a rank could not be seen, and anything weaker may be its doing
    INFERRED = enum.auto()  # from what a rank is seen to wait for
    PROVEN = enum.auto()  # the ranks' records contradict each other
    RAISED = enum.auto()  # an error came before the hang
    NOT_RUNNING = enum.auto()
    ENDED = enum.auto()
    DIED = enum.auto()


@dataclass(frozen=True)
class Culprit:
    rank: Rank
    pod: str
    place: Frame | None = None


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    kind: Kind
    support: Support
    summary: str
    culprits: Sequence[Culprit] = ()
    evidence: Sequence[str] = ()
    quotes: Sequence[str] = ()  # evidence that may hold values, and stays out of a shared page
    own_advice: str | None = None
    explains: Collection[Rank] = ()  # ranks whose trouble follows from this, besides the culprits
    step: int | None = None  # the first culprit's count of optimizer steps
    where: str | None = None  # a module or a parameter

    @property
    def advice(self) -> str:
        return self.own_advice or self.kind.fix

    @property
    def severity(self) -> str:
        return "error" if self.verdict in ("stuck", "failed", "suspect") else "warning"


@dataclass(frozen=True)
class BlindSpot:
    source: str
    ranks: Sequence[Rank]
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    lead: Finding
    findings: Sequence[Finding]  # of trouble, best supported first; the lead too, if it is one
    gaps: Sequence[BlindSpot]


def at(place: Frame | None) -> str:
    return f" at {place}" if place else ""
