"""Runs each program plain, with nobody attached, and under many seeds of the client, and compares the digests."""

import argparse
import contextlib
import functools
import io
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from tests.harmless import runs
from tests.harmless.explorer import Explorer
from tests.support.commands import Running

PLAIN, UNATTENDED = "plain", "unattended"


@dataclass(frozen=True)
class Result:
    program: str
    way: str | int  # or the client's seed
    digests: dict | None  # None if the run failed
    stops: list
    variables: int
    seconds: float
    log: str


def run(program, way, action):
    explorer, digests, start = Explorer(way), None, time.monotonic()
    with contextlib.redirect_stdout(io.StringIO()) as log:
        try:
            digests = action(explorer)
        except Exception:
            print(traceback.format_exc()[-3000:])
    return Result(program, way, digests, explorer.stops, explorer.variables, time.monotonic() - start, log.getvalue())


def run_all_ways(program, seeds):
    """Returns every result, and those that differ from the plain one. It gives up on a job in which a run failed."""
    results, mismatches = [], []

    def add(way, action):
        results.append(run(program, way, action))
        if not report(results[-1], results[0].digests):
            mismatches.append(results[-1])
        return results[-1].digests is not None

    add(PLAIN, lambda _: runs.plain(program))
    add(UNATTENDED, lambda _: runs.unattended(program))
    with runs.reruns(program) as job:
        Running.is_quiet = all(add(seed, lambda explorer: job.explored(explorer, False)) for seed in seeds)
    return results, mismatches


def report(result, expected):
    """Prints the run's line, and says whether it matched."""
    matches = result.digests is not None and result.digests == expected
    verdict = "ok" if matches else "MISMATCH" if result.digests else "FAILED"
    way = f"seed {result.way}" if isinstance(result.way, int) else result.way
    counts = f"{len(result.stops)} stops {result.variables:>7} variables {result.seconds:5.1f} s"
    print(f"{result.program:<17}{way:<11}{counts}  {verdict}", flush=True)
    if not matches:
        print(*("  stop: " + ", ".join(places) for places in result.stops), result.log, sep="\n", flush=True)
    return matches


def print_table(programs, results, mismatches):
    print(f"\n{'program':<17}{'seeded runs':>12}{'stops':>8}{'variables':>11}{'mismatches':>12}")
    for title, chosen in [*((program, [program]) for program in programs), ("all", programs)]:
        seeded = [result for result in results if result.program in chosen and isinstance(result.way, int)]
        stops, variables = sum(len(result.stops) for result in seeded), sum(result.variables for result in seeded)
        wrong = sum(result.program in chosen for result in mismatches)
        print(f"{title:<17}{len(seeded):>12}{stops:>8}{variables:>11}{wrong:>12}")
    for result in mismatches:
        seeds = f"--seeds 1 --first-seed {result.way}" if isinstance(result.way, int) else "--seeds 0"
        print(f"To reproduce: python -m tests.harmless.sweep {seeds} {result.program}")


def sweep(programs, seeds, jobs):
    results, mismatches = [], []
    pool = ProcessPoolExecutor(jobs)
    try:
        for own, wrong in pool.map(functools.partial(run_all_ways, seeds=seeds), programs):
            results += own
            mismatches += wrong
    finally:
        pool.shutdown(cancel_futures=True)
    print_table(programs, results, mismatches)
    return 1 if mismatches else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1, help="the tests use 0")
    parser.add_argument("--jobs", type=int, default=2, help="how many run at once")
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(runs.PROGRAMS))
    options = parser.parse_args()
    if unknown := set(options.programs) - set(runs.PROGRAMS):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with tempfile.TemporaryDirectory(prefix="dj-", dir="/tmp") as directory:  # short, for the sockets in it
        os.environ["DEBUGJOB_RUNS_DIR"] = f"{directory}/runs"
        return sweep(options.programs or runs.PROGRAMS, seeds, options.jobs)


if __name__ == "__main__":
    sys.exit(main())
