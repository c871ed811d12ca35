"""NCCL's timeouts, simulated: see tests/programs/nccl_stand_in.py."""

import pickle
import shutil
from types import SimpleNamespace

import pytest

from tests.support.jobs import PROGRAMS, LocalRun, write_job

LEFT_TO_TORCH = {
    "blocking wait": "timed out in blocking wait after 2000 ms",
    "blocking wait by its old name": "timed out in blocking wait after 2000 ms",
    "no handling": "Watchdog caught collective operation timeout after 2000 ms",
    "clean-up only": "Watchdog caught collective operation timeout after 2000 ms",
    "first collective": "wait timeout after 2000ms",
}
LONGER = ["ephemeral timeout", "coalesced"]
FATAL = ["ordinary", "shortened"]
RESULT = r"RESULT (.*?): (.*)"


def start(directory, python, **debug):
    shutil.copy(PROGRAMS / "nccl_stand_in.py", directory)
    settings = {"TORCH_FR_DUMP_TEMP_FILE": f"{directory}/dump-", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "60000"}
    env = [{"name": name, "value": value} for name, value in settings.items()]
    return LocalRun(write_job(directory, "timeouts_nccl.py", python, ranks=2, debug=debug, env=env))


@pytest.fixture(scope="module")
def late(tmp_path_factory, torch_python):
    with start(tmp_path_factory.mktemp("nccl"), torch_python) as job:
        job.cue("start")
        job.expect(RESULT, len(LEFT_TO_TORCH))
        job.expect("the first deadlines have passed")
        job.cue("arrive")
        results = dict(job.expect(RESULT, len(LEFT_TO_TORCH) + len(LONGER)))
        job.cue("fatal")
        job.expect("asked for a dump")
        return SimpleNamespace(results=results, log=job.output, directory=job.directory)


@pytest.mark.parametrize(("wait", "error"), LEFT_TO_TORCH.items())
def test_where_torch_does_not_end_the_process_its_own_timeout_stands(late, wait, error):
    assert error in late.results[wait]


@pytest.mark.parametrize("reason", ["BLOCKING_WAIT is set", "ASYNC_ERROR_HANDLING is 0", "ASYNC_ERROR_HANDLING is 2"])
def test_the_log_says_so_once(late, reason):
    line = f"[rank 1] debugjob: a pause counts against the timeouts of NCCL groups, because TORCH_NCCL_{reason}"
    assert late.log.count(line) == 1


@pytest.mark.parametrize("wait", LONGER)
def test_a_collective_is_not_judged_by_a_shorter_timeout_than_its_own(late, wait):
    assert late.results[wait] == "passed"
    assert "nccl:send timed out" not in late.log


def test_a_timeout_dumps_the_flight_recorder_and_asks_the_other_ranks_to(late):
    assert "[rank 1] debugjob: nccl:all_reduce timed out after 2 s" in late.log
    entries = pickle.loads((late.directory / "dump-1").read_bytes())["entries"]
    assert not entries[-1]["retired"]


def outcomes_after_a_pause(directory, python, mode):
    with start(directory, python, timeouts=mode, waitFor=[0]) as job, job.client(0) as dap:
        dap.attach(job.at("late"))
        dap.stopped()
        job.cue("start")
        job.cue("fatal")
        job.expect("every deadline has passed")
        job.cue("arrive")
        job.cue("arrive again")
        dap.drop()
        return dict(job.expect(RESULT, len([*LEFT_TO_TORCH, *LONGER, *FATAL])))


def test_a_pause_does_not_count(tmp_path, torch_python):
    results = outcomes_after_a_pause(tmp_path, torch_python, "Auto")
    assert [results[wait] for wait in FATAL] == ["passed", "passed"]


@pytest.mark.long
def test_under_extend_nothing_is_left_to_torch(tmp_path, torch_python):
    assert set(outcomes_after_a_pause(tmp_path, torch_python, "Extend").values()) == {"passed"}


@pytest.mark.long
def test_a_timeout_ends_the_process(run, tmp_path, torch_python):
    shutil.copy(PROGRAMS / "nccl_stand_in.py", tmp_path)
    for cue in ("start", "fatal"):
        (tmp_path / f"cue-{cue}").touch()
    env = [{"name": "TORCH_NCCL_DUMP_ON_TIMEOUT", "value": "0"}]
    job = run("timeouts_nccl.py", torch_python, ranks=2, env=env)
    assert job.finish() == 1
    assert "rank 1 exited with code 1: nccl:all_reduce timed out after 2 s" in job.output
