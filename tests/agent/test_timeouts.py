"""torch's timeouts outlast a pause, and fire when nobody is paused."""

import re

import pytest

from tests.support.jobs import LocalRun, program_text, write_job

WAITS = re.findall(r'^    "(.*)": ', program_text("timeouts.py").partition("WAITS = ")[2], re.MULTILINE)
FINITE = [wait for wait in WAITS if wait != "timeout=0"]


def outcomes(directory, python, mode, paused, **spec):
    debug = {"timeouts": mode, "waitFor": [1] * paused}
    file = write_job(directory, "timeouts.py", python, ranks=2, debug=debug, **spec)
    with LocalRun(file) as job, job.client(1) as dap:
        if paused:
            dap.attach(job.at("late"))
            dap.stopped()
        job.cue("start")
        job.expect(r"\[rank 0\] every deadline has passed")
        if mode != "Extend" and not (paused and mode == "Auto"):
            job.expect("RESULT", len(FINITE))
        job.cue("arrive")
        dap.drop()
        results = job.expect(r"RESULT (.*?): ([\d.]+) s: (.*)", len(WAITS))
        return {name: (float(seconds), outcome) for name, seconds, outcome in results}


@pytest.fixture(scope="module")
def paused_under_auto(tmp_path_factory, torch_python):
    return outcomes(tmp_path_factory.mktemp("timeouts"), torch_python, "Auto", paused=True)


@pytest.fixture(scope="module")
def late_under_auto(tmp_path_factory, torch_python):
    return outcomes(tmp_path_factory.mktemp("timeouts"), torch_python, "Auto", paused=False)


@pytest.mark.parametrize("wait", WAITS)
def test_a_pause_on_another_rank_does_not_count(paused_under_auto, wait):
    seconds, outcome = paused_under_auto[wait]
    assert outcome == "passed"
    assert seconds > 2


@pytest.mark.parametrize("wait", FINITE)
def test_with_nobody_paused_the_timeout_is_raised_in_the_caller(late_under_auto, wait):
    seconds, outcome = late_under_auto[wait]
    assert re.match("raised .*(timed out|timeout)", outcome, re.IGNORECASE)
    assert seconds >= 1.9


def test_a_timeout_of_zero_still_means_none(late_under_auto):
    assert late_under_auto["timeout=0"][1] == "passed"


def test_timeouts_fire_without_the_flight_recorder_too(tmp_path, torch_python):
    env = [{"name": "TORCH_FR_BUFFER_SIZE", "value": "0"}]
    found = outcomes(tmp_path, torch_python, "Auto", paused=False, env=env)
    assert [wait for wait in FINITE if not re.match("raised .*(timed out|timeout)", found[wait][1], re.I)] == []


def test_under_extend_no_timeout_fires(tmp_path, torch_python):
    found = outcomes(tmp_path, torch_python, "Extend", paused=False)
    assert {wait: outcome for wait, (_, outcome) in found.items()} == dict.fromkeys(WAITS, "passed")


def test_under_keep_a_pause_does_count(tmp_path, torch_python):
    found = outcomes(tmp_path, torch_python, "Keep", paused=True)
    assert [wait for wait in FINITE if found[wait][1] == "passed"] == []


def test_a_wait_that_gives_up_a_moment_early_still_outlasts_a_pause(run):
    program = """
        import importlib, os, sys, time, cues
        deadlines = importlib.import_module("..timeouts.deadlines", sys.breakpointhook.__module__)
        breakpoint() if os.environ["RANK"] == "1" else cues.wait("paused")
        began = time.monotonic()

        def attempt(seconds):
            early = time.monotonic() + seconds - 0.001  # as torch's timers, which count whole milliseconds
            while time.monotonic() < early:
                pass
            if time.monotonic() < began + 0.5:
                raise RuntimeError("timed out")
            return "arrived"

        print("outcome", deadlines.retrying(0.1, attempt, "timed out"))
    """
    job = run(program, ranks=2)
    job.await_debug("Waiting", rank=1)
    job.cue("paused")
    assert job.expect(r"outcome (\w+)") == ["arrived"]


def test_rendezvous_outlasts_a_waiting_rank_and_ends_when_one_never_comes(run, torch_python):
    program = """
        import datetime, os, threading, torch, cues
        import torch.distributed as dist
        first = os.environ["RANK"] == "0"
        threading.Timer(5, print, ["the deadline has passed"]).start() if first else breakpoint()
        dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=3))
        print("joined")
        dist.new_group(timeout=datetime.timedelta(seconds=1)) if first else cues.wait("never")
    """
    job = run(program, torch_python, ranks=2)
    job.expect("the deadline has passed")
    with job.client(1) as dap:
        dap.attach()
        dap.resume(dap.stopped())
    job.expect("joined", 2)
    assert job.finish() == 1
    assert re.search("rank 0 exited with code 1: .*DistStoreError: wait timeout after 1000ms", job.output)


def test_rpc_results_and_errors_read_the_same_with_and_without_us(tmp_path, torch_python):
    program = r"""
        import torch
        from torch.distributed import rpc

        def fail(kind):
            raise kind("naïve \\\\n")

        @rpc.functions.async_execution
        def chained(function, argument):
            return rpc.rpc_async("only", function, args=(argument,))

        def start(function, argument):
            return rpc.rpc_async("only", function, args=(argument,))

        rpc.init_rpc("only", rank=0, world_size=1)
        WAYS = [
            lambda *call: start(*call).wait(),
            lambda *call: start(*call).then(lambda done: done.value()).wait(),
            lambda *call: torch.futures.wait_all([start(*call)]),
            lambda *call: rpc.rpc_sync("only", chained, args=call),
            lambda function, argument: rpc.remote("only", function, args=(argument,)).to_here(),
        ]
        for way in WAYS:
            for call in ((abs, -1), (fail, ValueError), (fail, KeyError)):
                try:
                    print("RESULT", way(*call))
                except Exception as error:
                    print("RESULT", type(error).__name__, ascii(str(error).partition("Error(")[2][:12]))
        rpc.shutdown()
    """
    results = []
    for enabled in (False, True):
        with LocalRun(write_job(tmp_path, program, torch_python, debug={"enabled": enabled})) as job:
            assert job.finish() == 0
            results.append(job.expect("RESULT .*", 15))
    assert results[1] == results[0]


def test_python_does_not_end_while_an_rpc_callback_of_ours_is_due(run, torch_python):
    program = """
        import atexit, time
        atexit.register(lambda: print("answered:", future.done()))  # registered first, so it runs last
        from torch.distributed import rpc
        rpc.init_rpc("only", rank=0, world_size=1)
        future = rpc.rpc_async("only", time.sleep, args=(0.2,))
    """
    job = run(program, torch_python)
    assert job.finish() == 0
    assert "answered: True" in job.output
