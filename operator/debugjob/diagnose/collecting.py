"""Gathers evidence from every pod at once."""

import asyncio
import contextlib
import gc
from collections.abc import Iterator

from ..api.names import rank_name
from ..errors import UserError
from ..targets.requests import ask_once
from ..targets.target import Snapshot, Target, may_pass
from .evidence import Evidence, Pod

WATCH_SECONDS = 2.0
_PATIENCE_SECONDS = 15.0


@contextlib.contextmanager
def cycle_collector_paused() -> Iterator[None]:
    """Evidence is many small objects with no cycles. At 4,096 ranks, Python's rescans of them take 40% of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def collect(target: Target, ranks: frozenset[int] | None = None, seconds: float = WATCH_SECONDS) -> Evidence:
    """With no time to watch, only the stacks of the ranks that run."""
    snapshot = await target.read()
    pods = [Pod(index, rank_name(target.name, index)) for index in snapshot.pods_of(ranks)]
    await asyncio.gather(*(_ask(target, snapshot, pod, seconds) for pod in pods))
    if seconds:
        with contextlib.suppress(UserError):  # a rank may have ended while we watched
            snapshot = await target.read()
        pods = [pod for pod in pods if pod.index < snapshot.job.spec.world_size]
        ended = [pod.index for pod in pods if (rank := snapshot.rank(pod.index)) and rank.has_ended]
        records = await target.records(ended, with_logs=snapshot.status.phase != "Succeeded")
        for pod in pods:
            if record := records.get(pod.index):
                pod.log, pod.containers, pod.events = record.log, record.containers, record.events
                pod.read_notes(record.notes)
    return Evidence(snapshot, pods, target.arguments)


async def _ask(target: Target, snapshot: Snapshot, pod: Pod, seconds: float) -> None:
    rank = snapshot.rank(pod.index)
    if rank is None or rank.state != "Running" or not snapshot.job.spec.debug.enabled:
        pod.unreachable = f"it is {rank.state.lower() if rank else 'pending'}"
        return
    try:
        async with asyncio.timeout(seconds + _PATIENCE_SECONDS):
            pod.read_answer(await ask_once(target, snapshot, pod.index, "evidence", seconds=seconds))
    except (OSError, UserError) as error:
        if not may_pass(error):
            raise
        pod.unreachable = str(error) or "it did not answer in time"
