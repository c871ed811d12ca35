"""The operator at scale, on the test cluster. Pods are gated, so that one node can hold them."""

import asyncio
import json
import re
import statistics
import sys
import time

from debugjob.api import names
from debugjob.api.load import parse_job
from debugjob.controller.observed import plural_of
from debugjob.kube.client import ClusterChoice, Kube, resource_path
from debugjob.manifests.injection import SidecarConfig
from debugjob.manifests.job import all_objects
from tests.support.chaos import Chaos, on_node
from tests.support.cluster import PLAIN_IMAGE, TORCH_IMAGE, cluster_job
from tests.support.commands import wait_until
from tests.support.jobs import job_document

from .measuring import namespace, table

GATE = {"schedulingGates": [{"name": "benchmark/gate"}]}
POD = {**GATE, "restartPolicy": "Never", "containers": [{"name": "main", "image": PLAIN_IMAGE}]}


def gated_job(name, ranks):
    return job_document(name, ranks, image=PLAIN_IMAGE, podTemplate={"spec": GATE})


def by_hand(job):
    """The job's objects under a label of the same length, so that the operator spends nothing on them."""
    text = json.dumps(all_objects(parse_job(job, "benchmark"), SidecarConfig()))
    return json.loads(text.replace(names.JOB_LABEL, names.JOB_LABEL[:-1] + "x"))


def operator_megabytes(field):
    pid = on_node("pgrep", "-f", "^python -m debugjob.controller").strip()
    return f"{int(re.search(rf'{field}:(.*)kB', on_node('cat', f'/proc/{pid}/status'))[1]) / 1000:.0f}"


async def until_pods(space, count, manifests, then=lambda: None):
    """Seconds from posting `manifests` to the existence of `count` pods. It leaves the cluster quiet again."""
    async with Kube(ClusterChoice(namespace=space.name)) as kube:
        jobs, pods = f"/apis/batch/v1/namespaces/{space.name}/jobs", resource_path("pods", space.name)

        async def existing(path):
            page = await kube.request("GET", path, limit="1")
            return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

        began = time.perf_counter()
        paths = [jobs if m["kind"] == "Job" else resource_path(plural_of(m), space.name) for m in manifests]
        await asyncio.gather(*(kube.request("POST", path, m) for path, m in zip(paths, manifests, strict=True)))
        while await existing(pods) < count:
            await asyncio.sleep(0.05)
        taken = time.perf_counter() - began
        then()
        for path in (jobs, *(resource_path(plural, space.name) for plural in ("debugjobs", "pods", "services"))):
            space.kubectl("delete", "--raw", f"{path}?propagationPolicy=Background")
        await asyncio.sleep(1 + count / 200)
    return taken


def timed(count, manifests, **options):
    with namespace() as space:
        return asyncio.run(until_pods(space, count, manifests, **options))


def creation():
    rows = []
    for ranks in (64, 256, 1024):
        job = gated_job("job", ranks)
        indexed = {"completionMode": "Indexed", "completions": ranks, "parallelism": ranks, "template": {"spec": POD}}
        theirs = timed(ranks, [{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": indexed}])
        rounds = [(timed(ranks, [job], then=lambda: time.sleep(3)), timed(ranks, by_hand(job))) for _ in range(3)]
        ours, bare = map(statistics.median, zip(*rounds, strict=True))
        rows.append([ranks, *(f"{taken:.2f}" for taken in (ours, theirs, bare)), operator_megabytes("VmHWM")])
    table(["ranks", "DebugJob, s", "Indexed Job, s", "bare client, s", "operator's peak MB"], rows)


def crowding():
    rounds = [[timed(2 * n, [gated_job(f"job-{i}", 2) for i in range(n)]) for n in (10, 100)] for _ in range(5)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    table(["10 jobs, s", "100 jobs, s", "ratio"], [[f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"]])
    memory = [operator_megabytes("VmRSS")]
    strangers = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{n}"}, "spec": POD} for n in range(2000)]
    timed(2000, strangers, then=lambda: memory.append(operator_megabytes("VmRSS")))
    table(["operator's MB", "with 2,000 unrelated pods"], [memory])


FIRST_STEP = """
    import time, torch
    import torch.distributed as dist
    dist.init_process_group("gloo")
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()
    print("stepped", time.time())
    dist.destroy_process_group()
"""


def first_step():
    samples = {"DebugJob": [], "plain pods": []}
    with namespace() as space:
        for number, way in enumerate([*samples] * 7):
            job = cluster_job(FIRST_STEP, f"job{number}", TORCH_IMAGE, ranks=3, debug={"enabled": way == "DebugJob"})
            documents = [job] if way == "DebugJob" else by_hand(job)
            began = time.time()
            space.apply(*documents)
            time.sleep(5)
            log = wait_until(lambda n=number: time.sleep(1) or re.search(r"stepped (.*)", space.log(0, f"job{n}")))
            samples[way].append(float(log[1]) - began)
            time.sleep(3)
    table(
        ["from apply to the first step of 3 ranks", "s"],
        [[w, f"{statistics.median(s):.1f}"] for w, s in samples.items()],
    )


def chaos():
    with namespace() as space:
        run = Chaos(space, seed=7)
        run.run(200)
    table(["fault", "times"], [*run.counts.most_common(), ["all, with no invariant broken", run.counts.total()]])
    print(f"the node's processes were checked {run.looks} times")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("creation", "crowding", "first_step", "chaos"):
        globals()[part]()
