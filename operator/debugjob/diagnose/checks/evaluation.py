"""What makes the figures of an evaluation wrong, while training is right."""

from collections.abc import Iterator, Sequence

from ..findings import Finding, at
from ..kinds import Kind
from .trainees import Trainee, named, suspicion


def live_dropout(trainees: Sequence[Trainee]) -> Iterator[Finding]:
    found = {trainee: fact for trainee in trainees if (fact := trainee.training.dropout)}
    if found:
        first = min(found.values(), key=lambda fact: fact.step)
        dropout = f"the dropout in `{first.where}`{at(first.place)}"
        summary = f"{named(found)}: in the evaluation after step {first.step}, {dropout} stays on"
        yield suspicion(
            Kind.DROPOUT_IN_EVALUATION, summary, found, first.step, place=first.place, where=first.where, is_error=False
        )
