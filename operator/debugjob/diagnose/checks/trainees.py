"""A rank as the checks see it, and the findings that they make of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...wire.ranks import name_ranks
from ...wire.records import Frame, Rank
from ...wire.training import Layout, Reading, Training
from ..findings import Culprit, Finding, Support, Verdict
from ..kinds import Kind


@dataclass(frozen=True, eq=False)
class Trainee:
    pod: str
    training: Training

    @property
    def rank(self) -> Rank:
        return self.training.rank

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return {layout.key: layout for layout in self.training.layouts}

    @cached_property
    def readings(self) -> list[Reading]:
        """Those whose layout is known, and that came before any NaN of its own."""
        birth = self.training.birth
        readings = (one for one in self.training.readings if one.layout in self.layouts)
        return [one for one in readings if birth is None or one.step < birth.step]

    @property
    def layout(self) -> Layout | None:
        return self.layouts.get(self.training.readings[-1].layout) if self.training.readings else None


def named(trainees: Iterable[Trainee]) -> str:
    return name_ranks(trainee.rank for trainee in trainees)


def suspicion(
    kind: Kind,
    summary: str,
    culprits: Iterable[Trainee],
    step: int,
    *,
    place: Frame | None = None,
    where: str | None = None,
    evidence: Sequence[str] = (),
    advice: str | None = None,
    is_error: bool = True,
) -> Finding:
    blamed = [Culprit(one.rank, one.pod, place) for one in sorted(set(culprits), key=lambda one: one.rank)]
    verdict: Verdict = "suspect" if is_error else "doubtful"
    return Finding(verdict, kind, Support.PROVEN, summary, blamed, evidence, own_advice=advice, step=step, where=where)
