"""Long checks that stay out of CI: `cycles` attaches 200 times at random, and `pause` stops for ten minutes."""

import random
import sys
import time

import psutil

from tests.support.commands import ROOT, line_of
from tests.support.jobs import LocalRun, write_job

from .measuring import PROGRAMS, scratch, table

CYCLES, PAUSE_SECONDS = 200, 600


def disturb(job, chance):
    with job.client(chance.randrange(2)) as dap:
        stage = chance.choice(["attaching", "running", "stopped", "stopped", "stepping", "paused"])
        if stage == "attaching":
            dap.send("attach")
        else:
            dap.attach(job.at(chance.choice(["forward", "backward"])) if stage != "paused" else {})
        if stage == "paused":
            dap.request("pause", threadId=1)
        if stage in ("stopped", "stepping", "paused"):
            thread = dap.stopped()
            dap.variables(thread) if dap.stack(thread) else None
        if stage == "stepping":
            dap.request(chance.choice(["next", "stepIn", "stepOut"]), threadId=thread)
        time.sleep(chance.uniform(0, 0.05))
    time.sleep(chance.uniform(0.02, 0.15))


def footprint(processes):
    time.sleep(2)
    return [
        f"{min(p.num_threads() for _ in range(900))} / {min(p.num_fds() for _ in range(900))} / "
        f"{p.memory_info().rss / 1e6:.1f}"
        for p in processes
    ]


def cycles(directory):
    program, chance, rows = (PROGRAMS / "training.py").read_text(), random.Random(0), []
    with LocalRun(write_job(directory, program, ranks=2, args=["0"])) as job:
        processes = [psutil.Process(int(pid)) for pid in (*job.expect(r"pid (\d+)", 2), job.process.pid)]
        for cycle in range(1, CYCLES + 1):
            disturb(job, chance)
            if cycle in (20, CYCLES // 2, CYCLES):
                rows.append([cycle, *footprint(processes)])
        job.cue("end")
        assert job.finish() == 0
        epochs, disturbed = job.expect(r"epochs (\d+) weights (\w+)")[0]
    (directory / "cue-end").unlink()
    with LocalRun(write_job(directory, program, ranks=2, args=[epochs], debug={"enabled": False})) as job:
        assert job.finish(1200) == 0
        (undisturbed,) = set(job.expect(r"weights (\w+)"))
    table(["after cycle", "one rank: threads / descriptors / MB", "the other", "runner and sidecars"], rows)
    print(f"weights after {epochs} epochs: {disturbed} disturbed, {undisturbed} undisturbed")
    assert disturbed == undisturbed


def pause(directory):
    sources = [ROOT / f"examples/{name}/train.py" for name in ("federated", "ddp")]
    jobs = [LocalRun(source.with_name("debugjob.yaml"), "--wait") for source in sources]
    with jobs[0], jobs[1]:
        clients = []
        for job, source in zip(jobs, sources, strict=True):
            for rank in (0, 2, 3):
                job.client(rank).attach().disconnect()
            clients.append(job.client(1).attach({source: [line_of(source, "a good line for a breakpoint")]}))
            clients[-1].stopped()
        time.sleep(PAUSE_SECONDS)
        for client in clients:
            client.disconnect()
        results = [(job.finish(), job.expect(r"accuracy (.*)")[-1]) for job in jobs]
    table(["example", "exit code", "accuracy"], [[s.parent.name, *r] for s, r in zip(sources, results, strict=True)])


if __name__ == "__main__":
    with scratch() as root:
        {"cycles": cycles, "pause": pause}[sys.argv[1]](root)
