"""From evidence to one verdict, asking the surest questions first."""

import statistics

from ..wire.ranks import name_ranks
from .deaths import death
from .evidence import Evidence
from .rendezvous import failed_rendezvous, separate_worlds
from .stances import Stance, describe_all, stances_of
from .starting import not_started, out_of_sight, under_a_debugger
from .verdict import Culprit, Verdict, at
from .waiting import WaitGraph, deadlock, mismatch

_MOSTLY, _SELDOM = 0.6, 0.25  # shares of the time spent waiting
_LATE_SECONDS = 0.5
_TRANSFER_SECONDS = 10.0


def judge(evidence: Evidence) -> Verdict:
    stances = stances_of(evidence)
    return (
        death(evidence)
        or separate_worlds(evidence, stances)
        or _ended(evidence)
        or not_started(evidence)
        or under_a_debugger(evidence, stances)
        or out_of_sight(evidence)
        or failed_rendezvous(evidence, stances)
        or _running(evidence, stances)
    )


def _ended(evidence: Evidence) -> Verdict | None:
    status = evidence.snapshot.status
    if status.phase == "Succeeded":
        return Verdict("healthy", "succeeded", f"the job succeeded: {status.message}", "nothing to do")
    if status.phase == "Failed":
        kind = "deadline" if status.reason == "DeadlineExceeded" else "interrupted"
        return Verdict("failed", kind, str(status.message), "start it again, and ask while it runs")
    return None


def _running(evidence: Evidence, stances: list[Stance]) -> Verdict:
    job = evidence.job_arguments
    moving = [stance for stance in stances if stance.process.new_collectives or stance.process.new_calls]
    graph = WaitGraph(stances)
    held_up = [s for s in graph.waiters if not (s.process.new_collectives or s.process.new_calls)]
    is_one_slow_step = len(moving) > len(stances) / 2 or not any(s.pending and s.pending.age > 5 for s in held_up)
    if moving and is_one_slow_step:
        return _straggler(stances, job) or _healthy(stances, "the ranks are making progress")
    if verdict := mismatch(graph):
        return verdict
    awaited = graph.awaited()
    if gone := [rank for rank in awaited if rank not in graph.stances]:
        return _missing(evidence, graph, gone)
    if awaited:
        return _held_up_by(evidence, [graph.stances[rank] for rank in awaited], graph)
    if verdict := deadlock(graph, job):
        return verdict
    if loners := [stance for stance in stances if not stance.is_waiting and not stance.is_idle]:
        return _held_up_by(evidence, loners, graph)
    if (
        graph.by_group
        and all(s.pending and s.pending.age > _TRANSFER_SECONDS for s in graph.waiters)
        and _is_long(evidence, graph)
    ):
        summary = f"every rank is in the same {graph.waiters[0].op}{at(graph.waiters[0].place)}, which does not finish"
        return Verdict(
            "stuck", "network", summary, "check the network with: debugjob doctor", [], describe_all(stances)
        )
    summary = "no rank moved while it was watched, and none can be blamed"
    return Verdict(
        "unknown", "unknown", summary, f"ask again, or see: debugjob stacks {job}", [], describe_all(stances)
    )


def _healthy(stances: list[Stance], summary: str) -> Verdict:
    return Verdict("healthy", "healthy", summary, "nothing to do", [], describe_all(stances))


def _is_long(evidence: Evidence, graph: WaitGraph) -> bool:
    """Whether the job has stood for as long as its user calls a stall."""
    limit = evidence.snapshot.job.spec.debug.stall_seconds
    return all(s.pod.is_stalled for s in graph.stances.values()) or any(
        s.pending and s.pending.age > limit for s in graph.waiters
    )


def _missing(evidence: Evidence, graph: WaitGraph, ranks: list[int]) -> Verdict:
    pods, per_pod = {pod.index: pod for pod in evidence.pods}, evidence.snapshot.job.spec.processes_per_pod
    known = [(rank, pods[rank // per_pod]) for rank in ranks if rank // per_pod in pods and evidence.snapshot.is_ours]
    facts, place = describe_all(list(graph.stances.values())), graph.waiters[0].place
    if not known:
        summary = f"the others wait{at(place)} for {name_ranks(ranks)}, which cannot be seen from here"
        return Verdict("unknown", "unreachable", summary, "ask about every rank", [], facts)
    culprits = [Culprit(rank, pod, next((n.exit_at for n in pod.notes if n.exit_at), place)) for rank, pod in known]
    summary = f"{name_ranks(ranks)} has ended, and the others wait for it{at(place)}"
    return Verdict("stuck", "early-exit", summary, "make every rank take the same steps", culprits, facts)


def _held_up_by(evidence: Evidence, suspects: list[Stance], graph: WaitGraph) -> Verdict:
    stances, job = list(graph.stances.values()), evidence.job_arguments
    is_long = _is_long(evidence, graph)

    def is_stuck(stance: Stance) -> bool:
        if stance.is_idle:  # it has finished its part, and will never come
            return any(waiter.thread.wait.kind not in ("rpc", "future") for waiter in graph.waiters)
        return stance.cause.outlook == "blocked" or (stance.cause.outlook == "unsure" and is_long)

    blocked = [stance for stance in suspects if is_stuck(stance)]
    busy = [stance for stance in stances if not (stance.is_waiting or stance.is_idle or is_stuck(stance))]
    # With nobody visibly waiting for it, a rank at a queue may be waiting for the work of another.
    if blocked and (graph.waiters or not busy):
        first = blocked[0]
        blamed = [
            stance for stance in blocked if (stance.cause.kind, stance.is_idle) == (first.cause.kind, first.is_idle)
        ]
        kind = "rpc-deadlock" if first.thread.is_handler and first.cause.kind == "lock-deadlock" else first.cause.kind
        kind = "never-joins" if any(s.thread.wait.kind == "rendezvous" for s in graph.waiters) else kind
        summary = f"{name_ranks(s.rank for s in blamed)} {first.describe()}{_and_the_others(graph)}"
        advice = f"look at it: debugjob debug {job} --ranks {first.rank}, then pause"
        advice = f"see: debugjob stacks {job} --ranks {first.rank}" if first.process.dump is not None else advice
        culprits = [stance.culprit for stance in blamed]
        return Verdict(
            "stuck", "skipped-collective" if first.is_idle else kind, summary, advice, culprits, describe_all(stances)
        )
    active = [stance for stance in suspects if stance in busy] if len(suspects) < 64 else busy
    if not active:
        return _healthy(stances, "the ranks are between calls")
    first = active[0]
    is_habit = _is_habitually_late(first, graph.waiters)
    if first.cause.outlook == "working" and (not graph.waiters or len(active) > len(stances) / 2):
        return _healthy(stances, f"{name_ranks(s.rank for s in active)}: working")
    summary = f"{name_ranks(s.rank for s in active)} {first.describe()}{_and_the_others(graph)}"
    if first.cause.kind == "io" and not is_habit:
        return _healthy(stances, summary)
    advice = f"if it is still there in a minute, look at it: debugjob debug {job} --ranks {first.rank}, then pause"
    kind = "straggler" if is_habit else first.cause.kind
    return Verdict("slow", kind, summary, advice, [stance.culprit for stance in active], describe_all(stances))


def _and_the_others(graph: WaitGraph) -> str:
    return f", and holds up {name_ranks(stance.rank for stance in graph.waiters)}" if graph.waiters else ""


def _is_habitually_late(suspect: Stance, waiters: list[Stance]) -> bool:
    """Whether it also came late to the last collective that it finished."""
    own = max(suspect.process.collectives, key=lambda entry: entry.at, default=None)
    theirs = [
        e
        for s in waiters[:1]
        for e in s.process.collectives
        if own and (e.group, e.sequence) == (own.group, own.sequence)
    ]
    return bool(own and theirs and own.at - theirs[0].at > _LATE_SECONDS)


def _straggler(stances: list[Stance], job: str) -> Verdict | None:
    shares = {s.rank: max(s.process.waiting_share, s.thread.waiting_share) for s in stances if s.process.collectives}
    late = [s for s in stances if shares.get(s.rank, 1) < _SELDOM and s.thread.wait.kind != "rendezvous"]
    others = [share for share in shares.values() if share >= _SELDOM]
    if not late or len(late) > len(others) or statistics.median(others) < _MOSTLY:
        return None
    first = late[0]
    place = first.cause.thread.place
    summary = f"{name_ranks(s.rank for s in late)} is slower than the others, and spends its time{at(place)}"
    facts = [f"the others wait {statistics.median(others):.0%} of the time, rank {first.rank} {shares[first.rank]:.0%}"]
    culprits = [Culprit(stance.rank, stance.pod, stance.cause.thread.place) for stance in late]
    advice = f"compare its data and its node with the others'; see: debugjob stacks {job}"
    return Verdict("slow", "straggler", summary, advice, culprits, facts)
