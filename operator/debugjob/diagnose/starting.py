"""Jobs that have not got going: pods that cannot start, and ranks that wait for or sit in a debugger."""

from ..wire.ranks import name_ranks
from .evidence import Evidence
from .stances import Stance
from .verdict import Culprit, Outcome, Verdict, at

_CANNOT_START: dict[str, tuple[Outcome, str, str, str]] = {
    "Unschedulable": ("stuck", "unschedulable", "fits no node", "lower its resources, or change its tolerations"),
    "ErrImagePull": ("stuck", "image-pull", "cannot pull its image", "check the image's name and imagePullSecrets"),
    "InvalidImageName": ("stuck", "image-pull", "has an invalid image name", "correct spec.image"),
    "ErrImageNeverPull": ("stuck", "image-pull", "has no image on its node", "load the image, or allow pulling it"),
    "QuotaExceeded": ("stuck", "quota", "would exceed a quota", "free some, or ask for more: kubectl describe quota"),
    "Queued": ("waiting", "queued", "is held in a queue", "wait, or see your place: kubectl get workloads"),
}
_ON_ITS_WAY = (None, "Creating", "Scheduling", "PodInitializing", "ContainerCreating")


def not_started(evidence: Evidence) -> Verdict | None:
    snapshot, job = evidence.snapshot, evidence.job_arguments
    if snapshot.status.phase == "Suspended":
        return Verdict("waiting", "suspended", "the job is suspended", "set spec.suspend to false")
    if not snapshot.status.ranks:
        return Verdict("waiting", "no-operator", "no operator has taken the job up", "run: debugjob doctor")
    pending = {
        pod.index: (pod, rank)
        for pod in evidence.pods
        if (rank := snapshot.rank(pod.index)) and rank.state == "Pending"
    }
    if not pending:
        return None
    pod, first = min(pending.values(), key=lambda pair: pair[1].reason in _ON_ITS_WAY)
    alike = [other for other, rank in pending.values() if rank.reason == first.reason]
    quotes = [*filter(None, [first.message]), *pod.events]
    if first.reason in _ON_ITS_WAY and not pod.events:
        summary = f"{name_ranks(pending)}: still starting"
        return Verdict("waiting", "starting", summary, f"wait, or see: debugjob status {job}")
    refused: tuple[Outcome, str, str, str] = ("stuck", "cannot-start", "cannot start", "correct what the message names")
    outcome, kind, words, advice = _CANNOT_START.get(first.reason or "", refused)
    per_pod = snapshot.job.spec.processes_per_pod
    culprits = [Culprit(other.index * per_pod, other) for other in alike]
    summary = f"{name_ranks(culprit.rank for culprit in culprits)}: the pod {words}"
    return Verdict(outcome, kind, summary, f"{advice}; then see: debugjob status {job}", culprits, quotes=quotes)


def under_a_debugger(evidence: Evidence, stances: list[Stance]) -> Verdict | None:
    job = evidence.job_arguments
    if paused := [s for s in stances if s.pod.state == "Paused" and s.process.pid in s.pod.paused_pids] or [
        stance for stance in stances if stance.pod.state == "Paused"
    ]:
        summary = f"{name_ranks(s.rank for s in paused)}: paused in a debugger{at(paused[0].place)}"
        culprits = [Culprit(stance.rank, stance.pod, stance.place) for stance in paused]
        return Verdict(
            "paused", "paused", summary, f"continue there, or take over: debugjob debug --force {job}", culprits
        )
    if waiting := [stance for stance in stances if stance.pod.state == "Waiting"]:
        summary = f"{name_ranks(s.rank for s in waiting)}: waiting for a debugger{at(waiting[0].place)}"
        culprits = [Culprit(stance.rank, stance.pod, stance.place) for stance in waiting]
        return Verdict("waiting", "waiting-for-debugger", summary, f"attach: debugjob debug {job}", culprits)
    return None


def out_of_sight(evidence: Evidence) -> Verdict | None:
    snapshot, job = evidence.snapshot, evidence.job_arguments
    if not snapshot.job.spec.debug.enabled:
        return Verdict("unknown", "no-agent", "the job runs without the agent", "set debug.enabled: true")
    running = [pod for pod in evidence.pods if (rank := snapshot.rank(pod.index)) and rank.state == "Running"]
    per_pod = snapshot.job.spec.processes_per_pod
    if lost := [pod for pod in running if pod.unreachable]:
        culprits = [Culprit(pod.index * per_pod, pod) for pod in lost]
        summary = f"{name_ranks(culprit.rank for culprit in culprits)} cannot be asked"
        advice = "check its node, and port-forwarding with: debugjob doctor"
        return Verdict("unknown", "unreachable", summary, advice, culprits, quotes=[lost[0].unreachable or ""])
    if bare := [pod for pod in running if not pod.processes]:
        culprits = [Culprit(pod.index * per_pod, pod) for pod in bare]
        summary = f"{name_ranks(culprit.rank for culprit in culprits)}: no Python process has loaded the agent"
        advice = f"it needs Python 3.9+, run without -I, -E or -S, with PYTHONPATH kept; see: debugjob logs {job}"
        return Verdict("unknown", "no-agent", summary, advice, culprits)
    return None
