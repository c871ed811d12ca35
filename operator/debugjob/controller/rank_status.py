"""Each rank's entry in the status."""

from typing import cast

from ..api.names import rank_name
from ..api.spec import DebugJob
from ..api.status import AWAITING_SOURCE, DebugState, RankStatus
from ..plan.ranks import role_of
from .observed import Observed, Pod, Problem


def rank_status(job: DebugJob, rank: int, pod: Pod | None, before: RankStatus | None, observed: Observed) -> RankStatus:
    if before and before.has_ended:
        return before  # also once its pod has been deleted
    name = rank_name(job.metadata.name, rank)
    debug = job.spec.debug
    status = RankStatus(
        rank=rank,
        role=role_of(rank),
        pod=name if pod or (before and before.pod) else None,
        endpoint=f"svc/{name}:{job.spec.debug_port_of(rank)}" if debug.enabled else None,
    )
    if pod and pod.exit:
        return status.ended(pod.exit.code, pod.exit.reason, pod.exit.message)
    if pod and pod.running:
        debug_state = cast(DebugState, observed.debug_states.get(pod.uid, "Unknown")) if debug.enabled else None
        update = {"state": "Running", "debug": debug_state}
        if pod.uid in observed.awaiting_source:
            update |= {
                "reason": AWAITING_SOURCE,
                "message": "it starts once debugjob up or restart has sent the source",
            }
        return status.model_copy(update=update)
    problem = (pod.waiting if pod else observed.refusals.get(("pods", name))) or Problem("Creating")
    return status.model_copy(update={"reason": problem.reason, "message": problem.message or None})
