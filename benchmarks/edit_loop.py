"""From saving an edit to the first line of the new code on four ranks, on the test cluster."""

import re
import statistics
import subprocess
import sys
import time

import yaml

from tests.support.cluster import TESTCLUSTER, TORCH_IMAGE, shell
from tests.support.commands import DEBUGJOB, Running, free_port, wait_until
from tests.support.jobs import job_document

from .measuring import namespace, scratch, table

RANKS = 4
QUICK = {"spec": {"terminationGracePeriodSeconds": 1}}


def save(directory, version):
    (directory / "main.py").write_text(
        f"import time\nprint('version {version} at', time.time(), flush=True)\ntime.sleep(999)\n"
    )
    return time.time()


def last_start(text, version):
    starts = re.findall(rf"version {version} at (\S+)", text)
    return len(starts) == RANKS and max(map(float, starts))


def watching(space, directory):
    job = job_document(ranks=RANKS, image=TORCH_IMAGE, sync={"path": "/app"}, podTemplate=QUICK)
    (directory / "job.yaml").write_text(yaml.safe_dump(job))
    save(directory, 0)
    with Running([*DEBUGJOB, "up", "--watch", "-n", space.name, "--port", free_port(), directory / "job.yaml"]) as up:
        up.expect("version 0", RANKS)
        up.expect("watching")
        for version in range(1, 6):
            time.sleep(1)
            saved = save(directory, version)
            yield wait_until(lambda version=version: last_start(up.output, version)) - saved
    space.kubectl("delete", "debugjob", "job", "--cascade=foreground")


def bare(space, directory):
    processes = []
    for version in range(5):
        saved = save(directory, version)
        for process in processes:
            process.kill()
            process.communicate()
        processes = [
            subprocess.Popen([sys.executable, directory / "main.py"], stdout=subprocess.PIPE) for _ in range(RANKS)
        ]
        yield last_start("".join(process.stdout.readline().decode() for process in processes), version) - saved
    for process in processes:
        process.kill()


def rebuilding(space, directory):
    """Only the last layer is built anew, and loading the image stands in for pushing and pulling it."""
    (directory / "Dockerfile").write_text(f"FROM {TORCH_IMAGE}\nCOPY main.py .\n")
    saved = save(directory, 9)
    shell(TESTCLUSTER, "build", "edited:9", directory)
    space.apply(job_document(ranks=RANKS, image="edited:9", debug={"enabled": False}, podTemplate=QUICK))
    yield wait_until(lambda: last_start("".join(map(space.log, range(RANKS))), 9)) - saved


if __name__ == "__main__":
    with scratch() as root, namespace() as test_space:
        ways = {"up --watch": watching, "restarting bare processes": bare, "rebuild, load and recreate": rebuilding}
        rows = [[name, f"{statistics.median(way(test_space, root)):.2f}"] for name, way in ways.items()]
    table(["from a save to the new code on 4 ranks", "s"], rows)
