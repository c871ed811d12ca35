"""Rules over the ranks' training, for errors that raise nothing. They need no look at threads, so the operator and
the local runner apply them unasked."""

from collections.abc import Callable, Collection, Iterable, Sequence

from ..findings import Finding
from ..kinds import Kind
from . import data, evaluation, federated, memory, numbers, parameters, replicas
from .trainees import Trainee

Check = Callable[[Sequence[Trainee]], Iterable[Finding]]

# A cause before what follows from it.
CHECKS: tuple[Check, ...] = (
    parameters.not_cleared,
    numbers.non_finite,
    federated.stale_weights,
    federated.outlier_updates,
    parameters.not_updated,
    replicas.drift,
    data.duplicate_data,
    data.repeated_epochs,
    data.duplicate_workers,
    evaluation.live_dropout,
    memory.growth,
)


def check(trainees: Sequence[Trainee], ignored: Collection[str] | None) -> list[Finding]:
    """Errors first."""
    found = [finding for rule in CHECKS for finding in rule(trainees) if str(finding.kind) not in (ignored or ())]
    return sorted(found, key=lambda finding: finding.severity != "error")


def is_settled(finding: Finding, trainees: Sequence[Trainee]) -> bool:
    """Ranks report in any order. One that has only inherited a NaN may be heard before the one that made it."""
    if finding.kind is not Kind.NON_FINITE or numbers.is_maker_known(trainees):
        return True
    return all(trainee.training.birth or trainee.training.has_ended for trainee in trainees)
