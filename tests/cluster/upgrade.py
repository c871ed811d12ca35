"""Upgrades from the first release's chart and images, with a job running and paused.

python -m tests.cluster.upgrade, on the test cluster as the benchmarks use it. It needs that commit in this clone.
"""

import json
import os
import subprocess

from benchmarks.measuring import namespace, scratch
from tests.support.cluster import SYSTEM, TESTCLUSTER, cluster_job, shell
from tests.support.commands import ROOT, debugjob, line_of, wait_until

RELEASE = "159a142"
CHART = ("debugjob", "--namespace", SYSTEM)
VALUES = ("--set", "sidecar.resources.limits.memory=100Mi", "--set", "podAnnotations.team=ml")


def install(root, tag, *flags):
    for part in ("operator", "sidecar"):
        shell(TESTCLUSTER, "build", f"debugjob-{part}:{tag}", "-f", root / f"images/{part}/Dockerfile", root)
    images = ("--set", f"image.tag={tag}", "--set", f"sidecar.image.tag={tag}")
    shell("helm", "upgrade", "--install", *CHART, root / "charts/debugjob", "--wait", *images, *flags)


def values():
    stored = json.loads(shell("helm", "get", "values", *CHART, "-o", "json").stdout)
    return stored["podAnnotations"], stored["sidecar"]["resources"]


def main(directory, space):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    install(directory, "released", "--reset-values", *VALUES)
    document, main_file = cluster_job("loop.py", ranks=2), directory / "main.py"
    main_file.write_text(document["spec"]["files"]["main.py"])
    space.apply(document, cluster_job("pass\n", "done"))
    space.await_status(running=2)
    space.await_status("done", phase="Succeeded")

    def stored():
        jobs = {job["metadata"]["name"]: (job["spec"], job["status"]["attempt"]) for job in space.items("debugjobs")}
        pods = {pod["metadata"]["uid"]: pod["status"]["containerStatuses"] for pod in space.items("pods")}
        return jobs, pods, space.uids("services"), values()

    before = stored()
    with space.whole_job() as dap:
        threads = dap.attach({main_file: [line_of(main_file, "work")]}).stopped_threads(2)
        steps = [dap.evaluate("step", thread) for thread in threads]
        install(ROOT, "0.1.0", "--reuse-values")
        space.apply(cluster_job("pass\n", "new", backoffLimit=1))
        space.await_status("new", phase="Succeeded")  # so the new operator is at work
        space.kubectl("delete", "debugjob", "new", "--cascade=foreground")
        wait_until(lambda: len(space.items("pods,services")) == 6, "the new job's objects to go")
        assert [dap.evaluate("step", thread) for thread in threads] == steps
        space.await_debug("Paused")
        assert stored() == before
        assert "Succeeded" in debugjob("status", "-n", space.name, "done").stdout
        old_client = {**os.environ, "PYTHONPATH": str(directory / "operator")}
        assert "Paused" in debugjob("status", "-n", space.name, "job", env=old_client).stdout
        dap.resume(next(iter(threads)))
        dap.stopped()
    for rank in (0, 1):
        space.cue(rank, "end")
    space.await_status(phase="Succeeded", attempt=1)
    print("nothing restarted, the session went on, and the stored jobs and values are unchanged")


if __name__ == "__main__":
    with scratch() as root, namespace() as fresh:
        main(root, fresh)
