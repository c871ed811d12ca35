"""Each program ends with the same bits plain, under us, and under a client that looks at everything.

This is a slice; sweep.py runs them all.
"""

import functools

import pytest

from tests.harmless import runs
from tests.harmless.explorer import Explorer

pytestmark = pytest.mark.long

plain = functools.cache(runs.plain)


@pytest.mark.parametrize("program", ["checkpointing", "compiled", "federated_rpc", "fsdp2"])
def test_with_nobody_attached_and_looking_at_everything(program):
    explorer = Explorer(seed=0)
    with runs.reruns(program) as job:
        assert job.unattended() == plain(program)
        assert job.explored(explorer) == plain(program), explorer.stops


def test_compiled_code_equals_eager_code():
    with runs.started("compiled", {"TORCH_COMPILE_DISABLE": "1"}, debug={"enabled": False}) as job:
        assert runs.digests(job) == plain("compiled")
        assert job.expect(r"compiled graphs: (\d+)", runs.RANKS) == ["0", "0"]


def test_a_changed_weight_changes_the_digest():
    with runs.started("ddp", wait=True) as job:
        with job.whole_job() as client:
            client.attach({job.main: [{"line": job.line("the update"), "condition": "rank == 1"}]})
            client.evaluate("model.module.head.bias.data[0] += 1e-6", client.stopped())
            client.disconnect()
        assert runs.digests(job)["1"] != plain("ddp")["1"]
