"""What the checks on training cost, beside a plain run and `detect_anomaly`; and how large their history grows."""

import contextlib
import io
import json
import random
import shlex
import socket
import statistics
import sys
import tempfile
import tracemalloc
import zlib
from pathlib import Path

from debugjob.sidecar.journal import MOST_READINGS, Journal
from debugjob.wire.records import to_wire
from debugjob.wire.training import Reading, Round
from tests.support.jobs import LocalRun, write_job

from .agent_cost import burst
from .measuring import PROGRAMS, scratch, table

VARIANTS = {
    "plain": {"enabled": False},
    "plain again": {"enabled": False},
    "checks: Off": {"checks": "Off"},
    "checks: Report": {},
    "checks: Hold": {"checks": "Hold"},
    "detect_anomaly": {"enabled": False},
}
WORKLOADS = ("transformer", "mlp", "client")
# Whether glibc gives each step's memory back differs from process to process, by a tenth of the time.
STEADY_HEAP = {f"MALLOC_{name}_THRESHOLD_": str(2**25) for name in ("MMAP", "TRIM")}
PROCESSES, ROUNDS = 3, 32


def _start(stack, root, workload, variant, debug):
    """Returns the job, and the socket on which it will call."""
    directory = Path(tempfile.mkdtemp(dir=root))
    server = stack.enter_context(socket.create_server(str(directory / "driver"), family=socket.AF_UNIX))
    server.settimeout(120)
    command = [sys.executable, "main.py", workload, variant, str(directory / "driver"), str(directory / "store")]
    if variant == "TrainCheck":
        (directory / "run.sh").write_text(shlex.join(["python", *command[1:]]))
        command = ["traincheck-collect", "--pyscript", "main.py", "--shscript", "run.sh", "--models-to-track", "model"]
        command += ["--model-tracker-style", "sampler"]  # its default crashes on torch 2.13
    name, program = f"job-{zlib.crc32(variant.encode())}", (PROGRAMS / "steps.py").read_text()
    env = [{"name": name, "value": value} for name, value in STEADY_HEAP.items()]
    file = write_job(directory, program, name=name, command=command, debug=debug, env=env)
    return stack.enter_context(LocalRun(file, name=name)), server


def _totals(root, workload, variants, rounds):
    """Of one process for each variant. All bursts count, since a reading comes only in some."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as stack:
        started = {variant: _start(stack, root, workload, variant, debug) for variant, debug in variants.items()}
        links = {variant: stack.enter_context(server.accept()[0]) for variant, (_, server) in started.items()}
        totals = dict.fromkeys(variants, 0.0)
        for _ in range(rounds):
            for variant in random.sample(list(variants), len(variants)):
                totals[variant] += burst(links[variant], workload) / rounds
        if "checks: Report" in started:
            assert not started["checks: Report"][0].why()["gaps"], "a probe turned itself off"
        return totals


def cost(root, variants=VARIANTS, processes=PROCESSES, rounds=ROUNDS, workloads=WORKLOADS):
    runs = {name: [_totals(root, name, variants, rounds) for _ in range(processes)] for name in workloads}
    rows = [
        [variant, *(f"{statistics.median(t[variant] / t['plain'] for t in runs[w]):.3f}" for w in workloads)]
        for variant in list(variants)[1:]
    ]
    plain = [f"{1000 * statistics.median(totals['plain'] for totals in runs[w]):.1f}" for w in workloads]
    table(["CPU time against plain", *workloads], [*rows, ["plain, ms a step", *plain]])


def traincheck(root):
    """It needs traincheck-collect, and the `python` that has it, first on PATH."""
    cost(root, dict.fromkeys(("plain", "TrainCheck"), VARIANTS["plain"]), processes=1, rounds=2)


def history(root, steps=10**6):
    """The worst case, simulated: every step is read, with all 64 digests, and every tenth ends a round."""
    reading = json.dumps(to_wire(Reading(1, 1e9, "layout", "0" * 512, "g" * 8, "i" * 8, 0.1, 0.1, 0.1, 0.1, 0.1, 1, 1)))
    a_round = json.dumps(to_wire(Round(1, 10, "s" * 8, "m" * 8, True, 0.1, 0.1, 0.1)))
    tracemalloc.start()
    journal = Journal()
    for step in range(1, steps + 1):
        facts = [("Reading", json.loads(reading) | {"step": step})]
        journal.add(1, 0, facts if step % 10 else [*facts, ("Round", json.loads(a_round))])
    peak, size = tracemalloc.get_traced_memory()[1], len(json.dumps(journal.to_wire(MOST_READINGS)))
    tracemalloc.stop()
    table(
        [f"after {steps:,} steps", "MB"],
        [["peak in the sidecar", f"{peak / 1e6:.2f}"], ["as JSON", f"{size / 1e6:.2f}"]],
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("cost", "history"):
        with scratch() as directory:
            globals()[part](directory)
