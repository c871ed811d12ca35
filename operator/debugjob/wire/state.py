"""What a sidecar's state port says: one JSON line on connecting, and one at each change.

A caller that sends WHOLE_JOB gets one more, with the pauses of every rank. One that sends FOLLOW_TRAINING gets a line
with the pod's `trainings` as they change, and may answer with the number of a rank to hold. FOLLOW_BRIEFLY leaves out
what only serves to compare ranks. Any other byte ends the connection.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

STATES = ("Detached", "Waiting", "Attached", "Paused", "Holding")
HEARTBEAT_SECONDS = 30
MAX_PAUSES = 256
WHOLE_JOB = b"?"
FOLLOW_TRAINING, FOLLOW_BRIEFLY = b"+", b"-"


@dataclass(frozen=True)
class StateReport:
    state: str
    # Past and present pauses as (began, ended) in seconds ago, so that clocks need not agree.
    pauses: tuple[tuple[float, float], ...] = ()
    is_stalled: bool = False
    awaits_device: bool = False  # as long as a stall takes, but for its own GPU
    is_whole_job: bool = False
    tells_training: bool = False  # the first release's sidecar does not
    awaits_source: bool = False

    def encode(self) -> bytes:
        flags = {"stalled": self.is_stalled, "awaitsDevice": self.awaits_device, "wholeJob": self.is_whole_job}
        flags |= {"tellsTraining": self.tells_training, "awaitsSource": self.awaits_source}
        return json.dumps({"state": self.state, "pauses": self.pauses, **flags}).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> StateReport:
        try:
            report = json.loads(line)
            pauses = tuple((float(began), float(ended)) for began, ended in report["pauses"][-MAX_PAUSES:])
            names = ("stalled", "awaitsDevice", "wholeJob", "tellsTraining", "awaitsSource")
            flags = [report.get(name) is True for name in names]
            return cls(STATES[STATES.index(report["state"])], pauses, *flags)
        except (LookupError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError("not a state report") from error
