"""The answer to `debugjob why`."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from ..api.model import Json
from .evidence import Frame, Pod

Outcome = Literal["healthy", "slow", "stuck", "failed", "waiting", "paused", "unknown"]
Key = TypeVar("Key")


@dataclass(frozen=True)
class Culprit:
    rank: int
    pod: Pod
    place: Frame | None = None

    def to_json(self) -> Json:
        place = self.place
        where = {"file": place and place.file, "line": place and place.line, "source": (place and place.source) or None}
        return {"rank": self.rank, "pod": self.pod.name, **where}


@dataclass(frozen=True)
class Verdict:
    verdict: Outcome
    kind: str
    summary: str
    advice: str
    culprits: Sequence[Culprit] = ()
    evidence: list[str] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)  # evidence that may hold values, and stays out of a shared page

    def to_json(self) -> Json:
        return {
            "verdict": self.verdict,
            "kind": self.kind,
            "summary": self.summary,
            "culprits": [culprit.to_json() for culprit in self.culprits],
            "evidence": [*self.quotes, *self.evidence],
            "advice": self.advice,
        }


def at(place: Frame | None) -> str:
    return f" at {place}" if place else ""


def odd_ones(values: Mapping[Key, Hashable]) -> list[Key]:
    """Those that differ from the most common value; all of them, if no value is the most common."""
    (usual, count), *others = Counter(values.values()).most_common(2)
    is_tie = bool(others) and others[0][1] == count
    return [key for key, value in values.items() if is_tie or value != usual]
