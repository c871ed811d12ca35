"""Each framework's example stops on a rank other than 0, and then finishes as one world."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.commands import ROOT, line_of
from tests.support.jobs import LocalRun

pytestmark = pytest.mark.long
MARKER = "a good line for a breakpoint"
FLOWERS_NOTICES = r"\] WARNING :  "  # of --insecure, of connecting again, and of leaving evaluation to the server


def stop_and_finish(file, name, rank, expression, while_stopped=lambda dap, thread: None, **options):
    source = file.with_name("train.py")
    with LocalRun(file, "--wait", name=name, **options) as job:
        with job.whole_job() as dap:
            dap.attach({source: [{"line": line_of(source, MARKER), "condition": f"@{rank}"}]})
            thread = dap.stopped()
            assert dap.threads()[thread].startswith(f"rank {rank} ")
            assert dap.top(thread)["source"]["path"] == str(source)
            value = dap.evaluate(expression, thread)
            while_stopped(dap, thread)
            dap.disconnect()
        assert job.finish(200) == 0
        assert float(job.expect(r"accuracy ([\d.]+)%")[-1]) > 85
        assert "separate-worlds" not in job.output
        assert [line for line in job.warnings() if not re.search(FLOWERS_NOTICES, line)] == []
        return value, job.output


@pytest.mark.parametrize(
    ("file", "rank", "size"),
    [("ddp/torchrun.yaml", 3, 4), ("accelerate/debugjob.yaml", 1, 2), ("lightning/debugjob.yaml", 1, 2)],
)
def test_torch_launchers(file, rank, size):
    name = "torchrun" if "torchrun" in file else file.partition("/")[0]
    world, _ = stop_and_finish(ROOT / "examples" / file, name, rank, "torch.distributed.get_world_size()")
    assert world == str(size)


@pytest.mark.timeout(600)
def test_flower_whose_heartbeat_goes_on_during_a_pause(tmp_path):
    # Flower pins libraries that we use too, so it gets an environment of its own, as it would an image.
    programs = os.environ.get("DEBUGJOB_TEST_FLOWER") or tmp_path / "venv/bin"
    if not os.path.exists(programs):
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        subprocess.run([f"{programs}/pip", "install", "-q", "flwr==1.42.0", "scikit-learn"], check=True)

    def outlast_two_heartbeats(dap, thread):
        for _ in range(18):
            assert dap.evaluate("__import__('time').sleep(4)", thread) == ""

    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    file, telemetry = ROOT / "examples/flower/debugjob.yaml", "__import__('os').environ['FLWR_TELEMETRY_ENABLED']"
    value, output = stop_and_finish(file, "flower", 2, telemetry, outlast_two_heartbeats, env=environment)
    assert value == "'0'"
    assert "Received 2 results and 0 failures" in output
