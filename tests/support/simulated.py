"""Evidence as sidecars would give it, for jobs too large or faults too awkward to run."""

from datetime import UTC, datetime

from debugjob.api.load import parse_job
from debugjob.api.status import JobStatus, RankStatus
from debugjob.diagnose.evidence import Evidence, Pod
from debugjob.targets.target import Snapshot

from .jobs import job_document


def process(rank, wait, line=10, ops=(), **facts):
    """`ops` are its collectives so far, of which the last is unfinished if it waits in one."""
    frames = [{"file": "/app/train.py", "line": number, "function": f"f{number}"} for number in (1, 2, 3, line)]
    collectives = [
        {"group": "0", "sequence": number, "op": op, "isDone": number < len(ops) or wait["kind"] != "collective"}
        for number, op in enumerate(ops, 1)
    ]
    thread = {"name": "MainThread", "isMain": True, "frames": frames, "wait": wait}
    return {"pid": rank + 1, "rank": rank, "threads": [thread], "collectives": collectives, **facts}


def evidence_of(processes, per_pod=1, containers=()):
    pods = [
        Pod(index, f"job-rank-{index}", containers=list(containers)) for index in range(-(-len(processes) // per_pod))
    ]
    for pod in pods:
        own = processes[pod.index * per_pod :][:per_pod]
        pod.read_answer({"processes": own, "state": "Detached", "isStalled": False, "pausedPids": []})
    job = parse_job(job_document(ranks=len(pods), processesPerPod=per_pod), "simulated")
    ranks = [RankStatus(rank=pod.index, role="client", state="Running") for pod in pods]
    return Evidence(Snapshot(job, JobStatus(phase="Running").with_ranks(ranks), datetime.now(UTC)), pods, "job")


def aborted(log):
    job = parse_job(job_document(), "simulated")
    rank = RankStatus(rank=0, role="federator", state="Failed", reason="Signal", exit_code=134)
    snapshot = Snapshot(job, JobStatus(phase="Failed").with_ranks([rank]), datetime.now(UTC))
    return Evidence(snapshot, [Pod(0, "job-rank-0", log=log)], "job")


def skipped_collective(size, culprit):
    def one(rank):
        op = "barrier" if rank == culprit else "all_reduce"
        wait = {"kind": "collective", "op": op, "group": "0"}
        return process(
            rank, wait, 20 if rank == culprit else 10, ["all_reduce"] * 15 + [op], worldSize=size, groups={"0": []}
        )

    return [one(rank) for rank in range(size)]
