"""Which entries of a flight recorder have a timer running, and since when. gloo and NCCL differ.

Each entry is judged by the timeout that it records. One that we did not lengthen is left to torch.
"""

from __future__ import annotations

import functools
import math
import time
from collections import defaultdict
from collections.abc import Iterator

from .. import flight
from ..flight import Entry
from . import gloo, nccl
from .deadlines import Deadline, allowance, end_process, is_lengthened, ring_aside
from .recorder import Pending, Progress, Recorder

_SWEEP_SECONDS = 10.0


def _own_seconds(entry: Entry) -> float | None:
    seconds = entry["timeout_ms"] / 1000
    return allowance(seconds) if is_lengthened(seconds) else None


def _created(entry: Entry) -> float:
    return time.monotonic() - max(time.time_ns() - int(entry["time_created_ns"]), 0) / 1e9


class _GlooRecorder(Recorder):
    source = flight.GLOO

    def _needs_a_sweep(self, since_dump: float) -> bool:
        """The counters hide a collective that a later one has overtaken."""
        return since_dump >= max(self._shortest / 2, _SWEEP_SECONDS)

    def _expire(self, overdue: list[Pending]) -> None:
        # An entry stays open while its callbacks run, and those have no timeout.
        if overdue and len(overdue) <= gloo.callbacks_running():
            for pending in overdue:
                pending.deadline.began = time.monotonic()
        else:
            super()._expire(overdue)

    def _running(self, group: Progress, entries: list[Entry]) -> Iterator[tuple[object, Pending]]:
        if not entries and group.is_behind:
            yield from self._crowded_out(group)
        unfinished = [entry for entry in entries if not entry["retired"]]
        if not unfinished:
            return
        channels = gloo.channels_called(*unfinished[0]["process_group"])
        if len(channels) > 1:  # a name may be used again after destroy_process_group
            channels = [channel for channel in channels if _has_counted(channel, group)] or channels
        # A timer starts when a worker takes the collective. A barrier's starts once all before it have finished.
        for place, entry in enumerate(unfinished[: channels[0].workers if channels else 1]):
            what, seconds = entry["profiling_name"], _own_seconds(entry)
            if not seconds or (place and what == "gloo:barrier"):
                continue
            began = max(_created(entry), group.since)
            if not channels:
                expire = functools.partial(end_process, what, seconds)
                yield entry["collective_seq_id"], Pending(Deadline(seconds, began), expire)
            for channel in channels:
                elements = sum(map(math.prod, entry["input_sizes"] + entry["output_sizes"]))
                deadline = gloo.StepDeadline(channel, seconds, began, elements)
                key = entry["collective_seq_id"], channel.label
                yield key, Pending(deadline, functools.partial(channel.expire, what, seconds))

    def _crowded_out(self, group: Progress) -> Iterator[tuple[object, Pending]]:
        """Other groups have overwritten its entries. Being behind proves nothing: workers finish in any order."""
        for channel in gloo.all_channels():
            work, seconds = channel.latest(), channel.latest_seconds
            if seconds and work is not None and not work.is_completed() and _has_counted(channel, group):
                deadline = gloo.StepDeadline(channel, seconds, group.since)
                key = group.counters, channel.label
                yield key, Pending(deadline, functools.partial(channel.expire, "a collective", seconds))


def _has_counted(channel: gloo.Channel, group: Progress) -> bool:
    backend = channel.backend()
    return backend is not None and bool(backend._get_sequence_number_for_group() == group.counters.enqueued)


class _NcclRecorder(Recorder):
    source = flight.NCCL

    def __init__(self) -> None:
        super().__init__()
        # What _add_ephemeral_timeout has granted each group, which entries do not record.
        self.extensions: defaultdict[int, float] = defaultdict(float)
        self._is_ending = False

    def _running(self, group: Progress, entries: list[Entry]) -> Iterator[tuple[object, Pending]]:
        # Entries of coalesced or captured calls never retire, so an open one counts only in a group that stands still.
        if not group.is_behind:
            return
        extension = self.extensions[group.number]
        if not entries and (longest := allowance(self._longest)):  # other groups have overwritten them
            yield group.since, self._pending_since(group.since, "an NCCL collective", longest + extension)
        retired = max((place for place, entry in enumerate(entries) if entry["retired"]), default=-1)
        unfinished = entries[retired + 1 :]
        for entry in [entry for entry in unfinished if _created(entry) > group.idle_at] or unfinished[-1:]:
            if (seconds := _own_seconds(entry)) and entry["state"] != "completed":
                began = max(_created(entry), group.since)
                pending = self._pending_since(began, entry["profiling_name"], seconds + extension)
                yield (entry["record_id"], group.since), pending

    def _pending_since(self, began: float, what: str, seconds: float) -> Pending:
        return Pending(Deadline(seconds, began), lambda: self._end(what, seconds))

    def _end(self, what: str, seconds: float) -> None:
        if not self._is_ending:
            self._is_ending = True
            ring_aside(lambda: nccl.expire(what, seconds))


of_gloo, of_nccl = _GlooRecorder(), _NcclRecorder()
