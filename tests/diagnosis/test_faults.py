"""Labelled programs, live. corpus.py runs them all, and test_saved.py judges the evidence of each."""

import pytest

from debugjob.diagnose.judging import judge
from debugjob.diagnose.render import text
from tests.diagnosis.corpus import CASES, start, watch
from tests.diagnosis.nccl_pause import outlast_the_timeout_at_a_breakpoint

pytestmark = pytest.mark.long

# A slice, across the ways of getting evidence.
LIVE = """
    cached_dataset early_stopping heavy_augmentation native_decoder null_pointer port_by_rank rpc_model_store
    sharded_ddp barrier_in_finally caption_model
    nccl/shape_mismatch nccl/lazy_init nccl/recv_never_sent nccl/slow_gpu nccl/watchdog_abort
"""


@pytest.mark.parametrize("name", LIVE.split())
def test_the_first_alarm_names_the_rank_the_kind_and_the_line(name, tmp_path):
    case = CASES[name]
    with start(case, tmp_path) as job:
        diagnosis = judge(watch(case, job))
    assert set(case.misses_of(diagnosis)) <= set(case.misses), "\n".join(text.lines(diagnosis))


def test_a_breakpoint_outlasts_the_timeout_of_simulated_nccl(tmp_path):
    outlast_the_timeout_at_a_breakpoint(tmp_path, on_gpu=False)
