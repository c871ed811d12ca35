"""One session over many ranks, beside a bare client that drives the same ranks' ports concurrently."""

import asyncio
import collections
import statistics
import time

import psutil

from debugjob.hub.member import Member
from debugjob.hub.peer import Peer
from debugjob.targets.local import connect
from tests.support.commands import DEBUGJOB, Running
from tests.support.jobs import LocalRun, write_job

from .measuring import scratch, table

ROUNDS, STEPS = 7, 6
PROGRAM = """
    import time
    step = 0
    print("ready")
    while True:
        time.sleep(0.05)
        step += 1  # stop
        step += 1
        step += 1
        step += 1
        step += 1
        step += 1
        step += 1
"""


class Driver:
    """Drives one port: a rank's, or the hub's with all ranks behind it."""

    def __init__(self, port, ranks):
        self.port, self.ranks = port, ranks
        self.member, self.stops = Member(0, ""), asyncio.Queue()
        self.member.on_event = lambda _, name, body: name == "stopped" and self.stops.put_nowait(body)

    async def ask(self, command, **arguments):
        return (await self.member.ask(command, arguments)).checked()

    async def attach(self, job):
        self.member.connect(await Peer.over(await connect("127.0.0.1", self.port)))
        await self.ask("attach")
        await self.ask("setBreakpoints", source={"path": str(job.main)}, breakpoints=[{"line": job.line("stop")}])
        await self.ask("configurationDone")
        await self.all_stopped()

    async def all_stopped(self):
        seen = set()
        while len(seen) < self.ranks:
            event = await self.stops.get()
            seen.add(event["threadId"])
            if event["allThreadsStopped"] and self.ranks > 1:
                seen = {thread["id"] for thread in (await self.ask("threads"))["threads"]}
        stacks = await asyncio.gather(*(self.ask("stackTrace", threadId=thread, levels=1) for thread in seen))
        self.thread, self.frame = next(iter(seen)), stacks[0]["stackFrames"][0]["id"]

    async def step(self, job):
        await self.ask("next", threadId=self.thread)
        await self.all_stopped()

    async def evaluate(self, job):
        await self.ask(
            "evaluate", expression="@all step" if self.ranks > 1 else "step", frameId=self.frame, context="repl"
        )


async def measure(job, ranks, hub_port):
    samples, ports = collections.defaultdict(list), [job.port(rank) for rank in range(ranks)]
    processes = [p for p in psutil.Process(job.process.pid).children(recursive=True) if "main.py" in p.cmdline()]
    for way in ["first", *["bare", "hub"] * ROUNDS]:  # the first attach imports debugpy
        drivers = [Driver(hub_port, ranks)] if way == "hub" else [Driver(port, 1) for port in ports]
        for action in ["attach", *["step", "evaluate"] * STEPS]:
            began = time.perf_counter()
            await asyncio.gather(*(getattr(driver, action)(job) for driver in drivers))
            samples[way, action].append(1000 * (time.perf_counter() - began))
        await asyncio.gather(*(driver.ask("disconnect") for driver in drivers))
        while any(process.num_threads() > 2 for process in processes):
            await asyncio.sleep(0.05)
    cells = [
        "{:.0f} / {:.0f}".format(*(statistics.median(samples[way, action]) for way in ("hub", "bare")))
        for action in ("attach", "step", "evaluate")
    ]
    return [ranks, *cells]


def main():
    rows = []
    for ranks in (4, 16, 64):
        with scratch() as directory, LocalRun(write_job(directory, PROGRAM, ranks=ranks)) as job:
            job.expect("ready", ranks)
            with Running([*DEBUGJOB, "attach", "--local", "job", "--port", 0]) as running:
                port, hub = int(running.expect(r":(\d+)$")[0]), psutil.Process(running.process.pid)
                idle = sum(hub.cpu_times()[:2])
                row = asyncio.run(measure(job, ranks, port))
                rows.append([*row, f"{sum(hub.cpu_times()[:2]) - idle:.2f}", f"{hub.memory_info().rss / 1e6:.0f}"])
    table(["ranks", "attach ms (hub / bare)", "step", "evaluate", "hub CPU s", "hub MB"], rows)


if __name__ == "__main__":
    main()
