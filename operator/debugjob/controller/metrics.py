"""What the operator tells Prometheus."""

import functools
from collections.abc import Hashable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from ..api.status import Phase

PASS_SECONDS = Histogram("debugjob_reconcile_seconds", "How long a pass over one job took")
PASS_ERRORS = Counter("debugjob_reconcile_errors", "Passes that failed and will be tried again")
STATUS_WRITES = Counter("debugjob_status_writes", "Writes of a job's status")
_JOBS = Gauge("debugjob_jobs", "Jobs in each phase", ["phase"])

phases: dict[Hashable, Phase] = {}  # by job


def _count(phase: Phase) -> int:
    return list(phases.values()).count(phase)


for _phase in get_args(Phase):
    _JOBS.labels(_phase).set_function(functools.partial(_count, _phase))
