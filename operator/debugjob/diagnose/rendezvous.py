"""Ranks that cannot find each other, or that each found a world of their own."""

from collections import Counter
from collections.abc import Hashable

from ..wire.ranks import name_ranks
from .evidence import Evidence, Pod
from .stances import Stance, describe_all
from .verdict import Culprit, Outcome, Verdict, odd_ones

MESH_PROXIES = {"istio-proxy", "linkerd-proxy", "envoy", "kuma-sidecar", "consul-dataplane"}
_ONE_WORLD = "let the launcher use our RANK, WORLD_SIZE and PET_* variables: remove --standalone and --nnodes=1"


def separate_worlds(evidence: Evidence, stances: list[Stance]) -> Verdict | None:
    """Pods that each have a rank 0 have not met."""
    roots: dict[int, Pod] = {s.pod.index: s.pod for s in stances if s.process.world_size and s.process.rank == 0}
    roots |= {pod.index: pod for pod in evidence.pods if any(n.world_size and n.rank == 0 for n in pod.notes)}
    if len(roots) < 2:
        return None
    outcome: Outcome = "failed"
    trained = "each trained alone" if evidence.snapshot.status.finished else "each trains alone"
    summary = f"{len(roots)} pods formed separate worlds, so {trained}"
    culprits = [Culprit(index, pod) for index, pod in sorted(roots.items())]
    evidence_lines = [f"each of {', '.join(pod.name for pod in list(roots.values())[:4])} has a rank 0 of its own"]
    return Verdict(outcome, "separate-worlds", summary, _ONE_WORLD, culprits, evidence_lines)


def _disagreeing(meeting: list[Stance], values: list[Hashable], expected: list[Hashable]) -> list[Stance]:
    """Where the ranks disagree, those that differ from what the job gave them, or else from most of the others."""
    if len(set(values)) < 2:
        return []
    wrong = [index for index, value in enumerate(values) if value != expected[index]]
    return [meeting[index] for index in (wrong if len(wrong) < len(values) else odd_ones(dict(enumerate(values))))]


def failed_rendezvous(evidence: Evidence, stances: list[Stance]) -> Verdict | None:
    """None also when a rank has yet to arrive: what that rank does is the cause."""
    meeting = [stance for stance in stances if stance.thread.wait.kind == "rendezvous" and stance.is_waiting]
    if not meeting:
        return None
    waits, spec, job = [stance.thread.wait for stance in meeting], evidence.snapshot.job.spec, evidence.job_arguments

    def stuck(kind: str, blamed: list[Stance], words: str, advice: str) -> Verdict:
        ranks = [stance.pod.index if spec.processes_per_pod == 1 else stance.rank for stance in blamed]
        culprits = [Culprit(rank, stance.pod, stance.place) for rank, stance in zip(ranks, blamed, strict=True)]
        claims = dict.fromkeys(
            f"{s.pod.name} calls {w.host}:{w.port} as rank {w.rank} of {w.world_size}: {s.process.master_answer}"
            for s in [*blamed[:3], *meeting[:3]]
            for w in [s.thread.wait]
        )
        summary = f"{name_ranks(ranks)} {words}"
        return Verdict("stuck", kind, summary, advice, culprits, describe_all(stances), list(claims))

    size = len(stances)
    if blamed := _disagreeing(meeting, [wait.world_size for wait in waits], [size] * len(waits)):
        words = f"expects a world of {blamed[0].thread.wait.world_size}, unlike the others"
        return stuck("world-size-mismatch", blamed, words, "pass WORLD_SIZE on unchanged: it counts the federator too")
    taken = Counter(wait.rank for wait in waits if wait.world_size and wait.rank is not None)
    if twins := [s for s in meeting if taken[s.thread.wait.rank or 0] > 1 and s.thread.wait.rank != s.pod.index]:
        return stuck("duplicate-rank", twins, "claims a rank that another has", "pass RANK on unchanged")
    ports: list[Hashable] = [wait.port for wait in waits]
    master_port = next((s.thread.wait.port for s in meeting if s.rank == 0), spec.master_port)
    if len(set(ports)) > 1:
        blamed = _disagreeing(meeting, ports, [None if len(ports) > 2 else master_port] * len(ports))
        return stuck("wrong-port", blamed, "uses another rendezvous port than the others", "use MASTER_PORT everywhere")
    if blamed := [stance for stance in meeting if stance.process.master_answer == "unresolved"]:
        advice = "use MASTER_ADDR as given, and check the cluster's DNS with: debugjob doctor"
        return stuck("name-not-resolving", blamed, "cannot resolve the master's name", advice)
    if len(meeting) < size:
        return None

    proxied = [stance for stance in meeting if MESH_PROXIES & set(stance.pod.containers)]
    cut_off = [stance for stance in meeting if stance.process.master_answer in ("refused", "silent")]
    if proxied:
        advice = "turn sidecar injection off for these pods, or exclude all their ports"
        return stuck("mesh-proxy", proxied, "has a mesh proxy, which intercepts torch's connections", advice)
    if cut_off and len({wait.host for wait in waits}) > 1:
        return stuck("wrong-address", cut_off, "calls another master than rank 0", "use MASTER_ADDR everywhere")
    if cut_off and waits[0].host in ("localhost", "127.0.0.1"):
        return stuck("wrong-address", cut_off, "looks for the master on its own loopback", "use MASTER_ADDR as given")
    if cut_off:
        advice = "allow all ports between the job's pods, then check with: debugjob doctor"
        return stuck("blocked-port", cut_off, "cannot connect to the port on which rank 0 listens", advice)
    if (
        (waits[0].world_size or 0) > size
        and evidence.snapshot.is_ours
        and evidence.snapshot.status.running == spec.world_size
    ):
        words = f"expect a world of {waits[0].world_size}, but the job has {size}"
        return stuck("world-size-mismatch", meeting, words, "use WORLD_SIZE, or change clients.replicas to match")
    if all(wait.has_store for wait in waits):
        blamed = [stance for stance in meeting if stance.process.own_address_is_loopback] or meeting
        advice = f"set GLOO_SOCKET_IFNAME to the pod's interface, and allow all ports; see: debugjob logs {job}"
        return stuck("wrong-interface", blamed, "met the others, but they cannot connect to each other", advice)
    return None
