"""How long any rank of the job has been paused."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from ..wire.state import MAX_PAUSES, StateReport
from .state import PAUSING

Peers = Callable[[], Awaitable[list[StateReport]]]


def _united(reports: Iterable[StateReport]) -> list[tuple[float, float]]:
    """Oldest first, and without overlaps."""
    pauses: list[tuple[float, float]] = []
    for began, ended in sorted((pause for report in reports for pause in report.pauses), reverse=True):
        if pauses and began >= pauses[-1][1]:
            pauses[-1] = pauses[-1][0], min(ended, pauses[-1][1])
        else:
            pauses.append((began, ended))
    return pauses


def paused_within(seconds: float, reports: Iterable[StateReport]) -> float:
    """For how many of the last `seconds` at least one of the ranks was paused."""
    return sum(max(min(began, seconds) - max(ended, 0.0), 0.0) for began, ended in _united(reports))


def merged(reports: Sequence[StateReport]) -> StateReport:
    states = {report.state for report in reports}
    state = next((state for state in reversed(PAUSING) if state in states), "Detached")
    return StateReport(state, tuple(_united(reports)[-MAX_PAUSES:]), is_whole_job=True)
