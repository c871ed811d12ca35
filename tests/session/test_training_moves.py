"""Commands that fit training, in an editor's console and in the terminal."""

import subprocess

import pytest

from tests.support.commands import DEBUGJOB, Running, debugjob
from tests.support.dap import DapError

TRAINING = """
    import torch, cues
    import torch.distributed as dist
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def fit(model):
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.0)  # it steps another
        step = 0
        while True:
            step += 1
            optimizer.zero_grad()
            backward = lambda: model(torch.full((1, 2), float(step))).sum().backward()
            optimizer.step(closure=backward) if step % 2 else (backward(), optimizer.step())  # step

    dist.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False))
    model[0].weight.data = torch.tensor([[3.0, 4.0]])
    fit(torch.nn.parallel.DistributedDataParallel(model))
"""


def test_every_rank_stops_at_one_optimizer_step_with_its_gradients_ready(run):
    job = run(TRAINING, ranks=2, wait=True)
    with job.whole_job() as dap:

        def console(text):
            return dap.request("evaluate", expression=text, context="repl")["result"]

        def step_of_the_stop():
            first, second = dap.stopped_threads(2)
            (step,) = {int(dap.evaluate("step", thread)) for thread in (first, second)}
            assert dap.top(first)["line"] == job.line("step")
            assert dap.evaluate("@all model.module[0].weight.grad[0, 0].item()", first) == f"0-1: {step}.0"
            return step

        dap.begin()
        console("@tostep 3")
        dap.request("configurationDone")
        assert step_of_the_stop() == 3
        assert dap.events("stopped")[0]["description"] == "optimizer step 3"
        assert console("@norms").split("\n")[1].split() == ["module.0.weight", "5", "4.243"]
        console("@1 model.module[0].weight.grad.mul_(2)")
        assert console("@norms model.module").split("\n")[1] == "0.weight  5            0: 4.243, 1: 8.485"
        with pytest.raises(DapError, match="ranks 0-1: already at optimizer step 3"):
            console("@tostep 2")
        console("@tostep")
        assert step_of_the_stop() == 4
        for _ in range(10):  # while they run, one rank is often a step ahead
            dap.resume(dap.stopped_threads(2)[0])
            console("@tostep")
            step_of_the_stop()
        dap.disconnect()
    output = debugjob("debug", "--local", "job", input="tostep\ntostep\nnorms\nkill").stdout
    assert output.count(" stopped: optimizer step ") == 2
    assert "module.0.weight" in output


RAISING = """
    class BadSample(ValueError):
        pass

    def parse(index):
        if index == 1:
            raise KeyError(index)
        if index == 2:
            raise BadSample(index)  # raise
        return index

    def load(index):
        return parse(index)

    for index in range(4):
        try:
            load(index)  # load
        except Exception:
            pass
    print("done")
"""


def test_the_console_catches_exceptions_and_sets_logpoints_beside_the_editors_own(run, python):
    job = run(RAISING, python, wait=True)
    with job.whole_job("--source", job.directory) as dap:

        def console(text):
            return dap.request("evaluate", expression=text, context="repl")["result"]

        dap.begin()
        job.await_debug("Waiting")
        assert console("@catch ValueError") == "stopping where ValueError is raised"
        console(f"@logpoint main.py:{job.line('load')} loading {{index}}")
        assert len(dap.set_breakpoints(job.main, [999])) == 1
        dap.request("setExceptionBreakpoints", filters=["uncaught"])
        dap.request("configurationDone")
        thread = dap.stopped()
        assert dap.top(thread)["line"] == job.line("raise")
        dap.output("loading 2")
        assert console("@catch BadSample Typo").endswith("the job has no exception called Typo so far")
        console(f"@logpoint main.py:{job.line('load')}")
        with pytest.raises(DapError, match="no such command; use @all"):
            console("@cacth")
        dap.resume(thread)
        assert dap.event("exited") == {"exitCode": 0}
        assert len(dap.events("stopped")) == 1
        assert "loading 3" not in str(dap.events("output"))


def test_the_terminal_catches_and_logs(run):
    job = run(RAISING, wait=True)
    job.await_debug("Waiting")
    commands = [f"logpoint main.py:{job.line('load')} loading {{index}}", "catch", "c", "p index", "catch off", "c"]
    output = debugjob("debug", "--local", "job", input="\n".join(commands), cwd=job.directory).stdout
    assert "[rank 0] loading 1\nrank 0 stopped: exception\nKeyError: 1\n" in output
    assert "-> raise KeyError(index)\n1\n" in output
    assert output.count("stopped:") == 1
    assert "[rank 0] loading 3\n" in output


def test_the_terminal_follows_a_restart(run):
    job = run("loop.py", ranks=2, wait=True)
    job.port()
    with Running([*DEBUGJOB, "debug", "--local", "job"], stdin=subprocess.PIPE, cwd=job.directory) as terminal:

        def enter(line):
            terminal.process.stdin.write(f"{line}\n".encode())
            terminal.process.stdin.flush()

        enter(f"b main.py:{job.line('work')}\nc\np 'pid', os.getpid()")
        for restarts in (1, 2):
            terminal.expect(r"'pid', \d+", restarts)
            debugjob("restart", "--local", "job")
            terminal.expect(r"stopped process has ended(?s:.*?)stopped: breakpoint", restarts)
            enter("n\np 'pid', os.getpid()")
        assert len(set(terminal.expect(r"'pid', (\d+)", 3))) == 3
        assert "***" not in terminal.output
        terminal.process.stdin.close()
