"""A rank's debug state over time."""

import time
from collections import deque
from collections.abc import Callable

from ..wire.state import MAX_PAUSES, StateReport

PAUSING = ("Waiting", "Paused", "Holding")
_MERGE_GAP = 0.25  # a run of quick steps is one pause


class DebugState:
    def __init__(self) -> None:
        self.current = "Detached"
        self.is_stalled = self.awaits_source = False
        self.listeners: set[Callable[[], None]] = set()
        self._awaits_device = False
        self._pauses: deque[list[float]] = deque(maxlen=MAX_PAUSES)

    def enter(self, state: str) -> None:
        if state == self.current:
            return
        now = time.monotonic()
        if self.current in PAUSING:
            self._pauses[-1][1] = now
        elif state in PAUSING and not (self._pauses and now - self._pauses[-1][1] < _MERGE_GAP):
            self._pauses.append([now, now])
        self.current = state
        if state in PAUSING:
            self.is_stalled = self._awaits_device = False
        self._tell_listeners()

    def set_stalled(self, is_stalled: bool, awaits_device: bool = False) -> None:
        if (is_stalled, awaits_device) != (self.is_stalled, self._awaits_device):
            self.is_stalled, self._awaits_device = is_stalled, awaits_device
            self._tell_listeners()

    def await_source(self, awaits: bool) -> None:
        self.awaits_source = awaits
        self._tell_listeners()

    def _tell_listeners(self) -> None:
        for listener in list(self.listeners):
            listener()

    def report(self) -> StateReport:
        now = time.monotonic()
        if self.current in PAUSING:
            self._pauses[-1][1] = now
        pauses = tuple((round(now - began, 3), round(now - ended, 3)) for began, ended in self._pauses)
        return StateReport(
            self.current,
            pauses,
            self.is_stalled,
            self._awaits_device,
            tells_training=True,
            awaits_source=self.awaits_source,
        )
