"""With nobody attached, `Auto` ends no job that torch would let live, and misses no timeout that torch would raise."""

import re

import pytest

from tests.support.jobs import LocalRun, program_text, write_job

CASES = re.findall(r"^    (\w+),$", program_text("timeouts_healthy.py"), re.MULTILINE)


def outcomes(directory, python, mode):
    with LocalRun(write_job(directory, "timeouts_healthy.py", python, ranks=3, debug={"timeouts": mode})) as job:
        results = job.expect(r"RESULT (\w+): (.*)", 3 * len(CASES))
        assert "a pause counts" not in job.output
    return {case: {outcome for name, outcome in results if name == case} for case in CASES}


@pytest.fixture(scope="module")
def under_auto(tmp_path_factory, torch_python):
    return outcomes(tmp_path_factory.mktemp("healthy"), torch_python, "Auto")


@pytest.mark.parametrize("case", CASES)
def test_what_torch_lets_pass_passes(under_auto, case):
    assert under_auto[case] == {"passed"}


@pytest.mark.long
def test_torch_alone_does_let_those_pass(tmp_path, torch_python):
    assert outcomes(tmp_path, torch_python, "Keep") == {case: {"passed"} for case in CASES}


@pytest.mark.long
@pytest.mark.parametrize("start", ["from_python", "from_cpp"])
def test_a_collective_times_out_after_others_have_filled_the_flight_recorder(run, torch_python, start):
    program = f"""
        import datetime, time, torch, cues
        import torch.distributed as dist
        dist.init_process_group("gloo")
        group, alone = dist.new_group(), dist.new_group([0])
        group.set_timeout(datetime.timedelta(seconds=8))
        cues.wait("never") if dist.get_rank() else None

        def from_python():
            return dist.all_reduce(torch.ones(1), group=group, async_op=True).wait, 0

        def from_cpp():
            result = torch.ops._c10d_functional.all_reduce(torch.ones(1), "sum", group.group_name)
            return lambda: torch.ops._c10d_functional.wait_tensor(result), 0.001

        wait, gap = {start}()
        for _ in range(2500):
            dist.all_reduce(torch.ones(1), group=alone)
            time.sleep(gap)
        wait()
    """
    job = run(program, torch_python, ranks=2)
    assert job.finish() == 1
    assert re.search("rank 0 exited with code 1: .*(Timed out|timeout)", job.output)


@pytest.mark.long
def test_a_collective_times_out_after_a_later_one_has_finished(run, torch_python):
    program = """
        import datetime, torch, cues
        import torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        cues.wait("never") if rank == 2 else None
        dist.group.WORLD.set_timeout(datetime.timedelta(seconds=5 if rank == 1 else 500))
        stuck = dist.all_reduce(torch.ones(1), async_op=True)
        dist.broadcast(torch.ones(1), 0)
        print("overtaken")
        stuck.wait()
    """
    job = run(program, torch_python, ranks=3)
    job.expect("overtaken")
    job.expect("Timed out waiting 5000ms for gloo:all_reduce")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "value"),
    [("TORCH_DISTRIBUTED_DEBUG", "DETAIL"), ("TORCH_GLOO_LAZY_INIT", "1"), ("TORCH_FR_BUFFER_SIZE", "1")],
)
def test_a_timeout_that_cannot_be_watched_is_left_to_torch_and_the_log_says_so_once(run, torch_python, name, value):
    program = """
        import datetime, torch, cues
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        cues.wait("never") if dist.get_rank() else dist.all_reduce(torch.ones(1), group=group)
    """
    job = run(program, torch_python, ranks=2, env=[{"name": name, "value": value}])
    assert job.finish() == 1
    assert job.output.count("[rank 0] debugjob: a pause counts against the timeouts of gloo groups") == 1
