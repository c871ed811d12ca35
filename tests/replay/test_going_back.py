"""A debugger on a replay."""

import pytest

from tests.support.commands import debugjob, free_port, line_of
from tests.support.dap import Client

from .runs import EXACT, digest, record, replaying

pytestmark = pytest.mark.long


def step_of(dap):
    thread = dap.stopped()
    return thread, int(dap.evaluate("step", thread)), dap.evaluate("loss.item()", thread)


def test_going_back_keeps_the_session_its_breakpoints_and_the_result(tmp_path):
    recorded, port = record(tmp_path, "unseeded", (30, 2)), free_port(2)
    with replaying(tmp_path, "--local", "job", "--to-step", 5, "--base-port", port) as replay:
        replay.expect("stopped at step 5, waiting for a debugger")
        with Client.connect(port + 1) as dap:
            thread, step, loss_at_5 = step_of(dap.attach())
            assert (step, dap.threads()[thread]) == (5, "rank 1 MainThread (job-replay-rank-0)")
            dap.evaluate("@tostep 21", thread)
            thread, _, loss_at_21 = step_of(dap)
            main = tmp_path / "main.py"
            dap.set_breakpoints(main, [{"line": line_of(main, "backward"), "condition": "step in (3, 12)"}])
            assert dap.evaluate("@tostep 5", thread) == "going back to optimizer step 5"
            thread, *values = step_of(dap)
            assert values == [5, loss_at_5]
            dap.evaluate("@tostep 21", thread)
            thread, step, _ = step_of(dap)
            assert (step, dap.top(thread)["line"]) == (12, line_of(main, "backward"))
            dap.resume(thread)
            thread, *values = step_of(dap)
            assert values == [21, loss_at_21]
            dap.evaluate("@tostep 20", thread)
            thread, step, _ = step_of(dap)
            assert step == 20
            dap.resume(thread)
            assert replay.finish() == 0
    assert digest(replay.output) == digest(recorded)
    assert EXACT in replay.output


def test_the_terminal_goes_back_from_a_crash_and_the_exit_code_is_kept(tmp_path):
    options = {"debug": {"onException": "Hold", "holdSeconds": 1}, "environment": {"CRASH_AT": 12}}
    record(tmp_path, "unseeded", (30, 0), code=1, **options)
    with replaying(tmp_path, "--local", "job", "--wait") as replay:
        replay.expect("waiting up to")
        commands = "c\np step\ntostep 11\np step, 'again'\nc\np step, 'at last'\nc\n"
        output = debugjob("debug", "--local", "job-replay", input=commands, cwd=tmp_path).stdout
        assert replay.finish() == 1
    for expected in ("rank 1 stopped: exception", "\n12\n", "(11, 'again')", "(12, 'at last')"):
        assert expected in output, output
    assert "has ended. If the job" not in output
