"""What a sidecar's state port says: one JSON line on connecting, and one at each change. It reads nothing."""

from __future__ import annotations

import json
from dataclasses import dataclass

STATES = ("Detached", "Waiting", "Attached", "Paused", "Holding")
HEARTBEAT_SECONDS = 30
MAX_PAUSES = 256


@dataclass(frozen=True)
class StateReport:
    state: str
    # Past and present pauses as (began, ended) in seconds ago, so that clocks need not agree.
    pauses: tuple[tuple[float, float], ...] = ()
    is_stalled: bool = False

    def encode(self) -> bytes:
        return json.dumps({"state": self.state, "pauses": self.pauses, "stalled": self.is_stalled}).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> StateReport:
        try:
            report = json.loads(line)
            pauses = tuple((float(began), float(ended)) for began, ended in report["pauses"][-MAX_PAUSES:])
            return cls(STATES[STATES.index(report["state"])], pauses, report.get("stalled") is True)
        except (LookupError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError("not a state report") from error
