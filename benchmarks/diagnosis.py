"""How fast `why` and `stacks` answer. `stacks` needs the test cluster."""

import statistics
import sys

from debugjob.diagnose.collecting import cycle_collector_paused
from debugjob.diagnose.judging import judge
from debugjob.diagnose.tree import lines, merge
from tests.support.cluster import PLAIN_IMAGE, TESTCLUSTER, cluster_job, shell
from tests.support.commands import ROOT, debugjob, wait_until
from tests.support.jobs import LocalRun, write_job
from tests.support.simulated import evidence_of, skipped_collective

from .measuring import namespace, scratch, seconds, table


def median(work):
    return statistics.median(seconds(work) for _ in range(3))


def why(directory):
    with LocalRun(write_job(directory, (ROOT / "tests/faults/periodic_save.py").read_text(), ranks=4)) as job:
        wait_until(lambda: job.why()["verdict"] == "stuck")
        rows = [
            [name, f"{median(lambda name=name: debugjob(name, '--local', 'job')):.2f}"] for name in ("why", "status")
        ]
    table(["4 stuck ranks", "s"], rows)


def analysis(directory):
    @cycle_collector_paused()  # as in the commands
    def analyse(answers):
        evidence = evidence_of(answers, per_pod=8)
        assert [culprit.rank for culprit in judge(evidence).culprits] == [7]
        list(lines(merge(evidence)))

    answers = {size: skipped_collective(size, 7) for size in (409, 4096)}
    rounds = [[seconds(lambda size=size: analyse(answers[size])) for size in answers] for _ in range(15)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    table(["409 ranks, s", "4,096 ranks, s", "ratio"], [[f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"]])


def stacks(directory, ranks=64):
    (directory / "Dockerfile").write_text(f"FROM {PLAIN_IMAGE}\nRUN pip install py-spy\n")
    shell(TESTCLUSTER, "build", "py-spy:1", directory)
    with namespace() as space:
        space.apply(cluster_job("import time\ntime.sleep(9999)\n", image="py-spy:1", ranks=ranks))
        space.await_status(
            running=ranks, where=lambda status: all(r.get("debug") == "Detached" for r in status["ranks"])
        )

        def ours():
            assert f"ranks 0-{ranks - 1}: MainThread" in debugjob("stacks", "-n", space.name, "job").stdout

        def py_spy():
            dump = "py-spy dump --pid $(grep -l '(python)' /proc/[0-9]*/stat | cut -d/ -f3)"
            for rank in range(ranks):
                assert (
                    "main.py" in space.kubectl("exec", f"job-rank-{rank}", "-c", "main", "--", "sh", "-c", dump).stdout
                )

        # In turns, since the node is busy for a while after so many pods start.
        rounds = [(seconds(ours), seconds(py_spy)) for _ in range(5)]
    named = [*enumerate(rounds, 1), ("median", tuple(map(statistics.median, zip(*rounds, strict=True))))]
    rows = [[name, f"{fast:.2f}", f"{slow:.2f}", f"{slow / fast:.1f}"] for name, (fast, slow) in named]
    table(["round", "stacks, s", "py-spy on each pod, s", "ratio"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("why", "analysis", "stacks"):
        with scratch() as root:
            globals()[part](root)
