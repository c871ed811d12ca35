"""Timeouts of process groups.

Collectives are watched through torch's flight recorder, which costs them nothing and sees those that DDP waits
for in C++. Sends, receives and explicit timeouts are not in it, and are watched where Python waits for them.
So is everything else where there is no recorder: as in torch 2.7, or when it is turned off.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from .. import process
from .deadlines import (
    ENFORCED,
    Alarm,
    Deadline,
    allowance,
    end_process,
    lengthen_delta,
    or_end_process,
    retrying,
    watchdog,
)

_UNUSED_TAG = 0x7FFFDEB6
_INSTANT = timedelta(milliseconds=1)
_NO_TIMEOUT = timedelta(0)
_COLLECTIVE = re.compile("_?(allreduce|all_?gather|all_?to_?all|barrier|broadcast|gather|reduce|scatter)")
_RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")


def patch(c10d: Any) -> None:
    groups = _Groups(c10d)
    groups.patch_creation()
    groups.patch_waits()
    groups.patch_barriers()


def _replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates a function that takes the original first, and puts it in the original's place."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name, None)
        if original is not None:
            setattr(owner, name, functools.wraps(original)(lambda *a, **k: replacement(original, *a, **k)))

    return install


class _Groups:
    def __init__(self, c10d: Any) -> None:
        self._c10d = c10d
        self._native = sys.modules["torch._C._distributed_c10d"]
        self._wait, self._recv = self._native.Work.wait, self._native.ProcessGroup.recv
        self._seconds: weakref.WeakKeyDictionary[Any, float | None] = weakref.WeakKeyDictionary()  # by group
        self._watched: weakref.WeakKeyDictionary[Any, tuple[Any, str, float | None]] = weakref.WeakKeyDictionary()
        self.transfers: weakref.WeakKeyDictionary[Any, tuple[str, Any, int | None]] = weakref.WeakKeyDictionary()
        self._in_explicit_wait: list[Any] = []  # groups whose own timeout is overruled for now
        self._expired: dict[int, str] = {}  # why we broke each group, by its id
        self._unfinished: dict[str, set[tuple[str, str]]] = {}  # what each recorder was behind with, last time
        size = os.environ.get("TORCH_FR_BUFFER_SIZE", os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE"))
        self._has_recorder = hasattr(self._native, _RECORDERS[0]) and size != "0"
        self._watches_calls = False

    def _is_gloo(self, group: Any) -> bool:
        return bool(group.name() == "gloo")

    def _live_groups(self) -> list[Any]:
        return [group for group in list(self._c10d._world.pg_names) if self._seconds.get(group)]

    def _expire(self, group: Any, what: str, seconds: float) -> None:
        """Fail everything that waits on the group, as its own timeout would."""
        if not self._is_gloo(group):
            end_process(what, seconds)  # NCCL's watchdog ends the process too
        self._expired[id(group)] = f"Timed out waiting {seconds * 1000:.0f}ms for {what} to complete"
        self._seconds[group] = None
        # When any gloo operation times out, all the group's connections close.
        for peer in set(range(group.size())) - {group.rank()}:
            with contextlib.suppress(RuntimeError):
                self._wait(self._recv(group, [sys.modules["torch"].zeros(1)], peer, _UNUSED_TAG), _INSTANT)

    @contextlib.contextmanager
    def _bounded(self, groups: list[Any], what: str, seconds: float | None) -> Iterator[None]:
        alarms = [Alarm(seconds, functools.partial(self._expire, g, what, seconds)) for g in groups] if seconds else []
        self._in_explicit_wait += groups
        try:
            yield
        except RuntimeError as error:
            self._explain(error, groups)
            raise
        finally:
            for alarm in alarms:
                alarm.cancel()
            for group in groups:
                self._in_explicit_wait.remove(group)

    def _explain(self, error: RuntimeError, groups: list[Any]) -> None:
        causes = [self._expired[id(group)] for group in groups if id(group) in self._expired] or [
            *self._expired.values()
        ]
        if causes and ("pair closure" in str(error) or "monitoredBarrier" in str(error)):
            error.args = (f"{causes[-1]} ({error})",)

    def _check_recorder(self) -> float | None:
        with process.current.borrowing:
            return self._expire_overdue_groups()

    def _expire_overdue_groups(self) -> float:
        groups = {self._c10d._world.pg_names.get(group): group for group in self._live_groups()}
        timeouts = [seconds for group in groups.values() if (seconds := self._seconds.get(group))]
        delays = [min(timeouts) / 2] if timeouts else []
        for entry in self._stalled_collectives():
            group = groups.pop(entry["process_group"][0], None)  # the oldest of each group comes first
            seconds = self._seconds.get(group) if group is not None else None
            if seconds and group not in self._in_explicit_wait:
                began = time.monotonic() - (time.time_ns() - entry["time_created_ns"]) / 1e9
                delays.append(Deadline(seconds, began).remaining())
                if not delays[-1]:
                    self._expire(group, entry["profiling_name"], seconds)
        return min(filter(None, delays), default=3600.0)

    def _stalled_collectives(self) -> Iterator[dict[str, Any]]:
        """A full dump holds the GIL for 100 ms, so it is taken only when a group has not moved since the last look."""
        for name in _RECORDERS:
            if not hasattr(self._native, name):
                continue
            dump = getattr(self._native, name)
            counts = {
                (group, status["last_completed_collective"])
                for group, status in json.loads(dump(includeCollectives=False)).get("pg_status", {}).items()
                if status["last_completed_collective"] != status["last_enqueued_collective"]
            }
            before, self._unfinished[name] = self._unfinished.get(name, set()), counts
            if counts & before:
                entries = json.loads(dump(includeCollectives=True, onlyActive=True)).get("entries", ())
                yield from (entry for entry in entries if not entry["retired"])

    def _note_timeout(self, group: Any, timeout: timedelta) -> None:
        seconds = self._seconds[group] = allowance(timeout.total_seconds())
        if seconds and self._has_recorder:
            watchdog.add(self._check_recorder, min(seconds / 2, 1.0))
        elif seconds and not self._watches_calls:
            self._watch_calls()

    def patch_creation(self) -> None:
        c10d = self._c10d

        @_replace(c10d, "_new_process_group_helper")
        def create(original: Any, *arguments: Any, **options: Any) -> Any:
            timeout = options.get("timeout")
            unwatchable = ENFORCED and not self._has_recorder and "nccl" in str(arguments[3:4]).lower()
            if not isinstance(timeout, timedelta) or unwatchable:
                return original(*arguments, **options)
            with or_end_process("connecting a process group", timeout.total_seconds()):
                result = original(*arguments, **{**options, "timeout": lengthen_delta(timeout)})
            group = result[0] if isinstance(result, tuple) else result
            if isinstance(group, self._native.ProcessGroup):
                self._note_timeout(group, timeout)
            return result

        @_replace(c10d, "_store_based_barrier")
        def store_barrier(original: Any, *arguments: Any, **options: Any) -> Any:
            timeout = next(argument for argument in arguments if isinstance(argument, timedelta))
            with or_end_process("the barrier that ends init_process_group", timeout.total_seconds()):
                return original(*(lengthen_delta(a) if a is timeout else a for a in arguments), **options)

        @_replace(c10d, "_set_pg_timeout")
        def set_timeout(original: Any, timeout: timedelta, group: Any = None) -> None:
            original(lengthen_delta(timeout), group)
            self._note_timeout(group or c10d._get_default_group(), timeout)

    def patch_waits(self) -> None:
        wait, watched = self._wait, self._watched

        def note_transfer(what: str, original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
            work = original(group, *arguments, **options)
            if work is not None and group in self._seconds and self._is_gloo(group):
                watched[work] = (group, f"{what} operation", self._seconds[group])
                self.transfers[work] = (what, group, arguments[1] if len(arguments) > 2 else None)
            return work

        def patient_wait(work: Any, timeout: timedelta = _NO_TIMEOUT) -> Any:
            try:
                if timeout or work in watched or not self._has_recorder:
                    return self._watched_wait(work, timeout)
                return wait(work)
            except RuntimeError as error:
                if "Timed out waiting" not in str(error):
                    self._explain(error, [])
                raise

        self._native.Work.wait = patient_wait
        if not ENFORCED:
            return
        for name in ("send", "recv", "recv_anysource"):
            _replace(self._native.ProcessGroup, name)(functools.partial(note_transfer, name[:4]))

    def _watch_calls(self) -> None:
        """With no flight recorder. It waits for the first group, since torch imports c10d before autograd."""
        self._watches_calls = True
        ddp_groups: weakref.WeakSet[Any] = weakref.WeakSet()

        def note_collective(what: str, original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
            work = original(group, *arguments, **options)
            if work is not None and group in self._seconds and self._is_gloo(group):
                self._watched.setdefault(work, (group, what, self._seconds[group]))
            return work

        def ddp_call(original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
            ddp_groups.add(group)
            with self._bounded_by_slowest([group], "DDP's synchronisation"):
                return original(group, *arguments, **options)

        for name in filter(_COLLECTIVE.match, dir(self._native.ProcessGroup)):
            _replace(self._native.ProcessGroup, name)(functools.partial(note_collective, name.strip("_")))
        for name in ("_verify_params_across_processes", "_broadcast_coalesced"):  # these and backward wait in C++
            _replace(sys.modules["torch.distributed"], name)(ddp_call)

        @_replace(sys.modules["torch.autograd"], "backward")
        def backward(original: Any, *arguments: Any, **options: Any) -> Any:
            with self._bounded_by_slowest(list(ddp_groups), "backward"):
                return original(*arguments, **options)

    def _bounded_by_slowest(self, among: list[Any], what: str) -> contextlib.AbstractContextManager[None]:
        groups = [group for group in among if self._seconds.get(group) and self._is_gloo(group)]
        return self._bounded(groups, what, max((self._seconds.get(group) or 0 for group in groups), default=None))

    def _watched_wait(self, work: Any, timeout: timedelta) -> Any:
        explicit = allowance(timeout.total_seconds())
        if work in self._watched:
            group, what, seconds = self._watched[work]
            with self._bounded([group], what, explicit if timeout else seconds):
                return self._wait(work, lengthen_delta(timeout)) if timeout else self._wait(work)
        if not timeout:
            with self._bounded_by_slowest(self._live_groups(), "a collective"):
                return self._wait(work)
        if explicit is None:
            return self._wait(work, lengthen_delta(timeout))
        if all(map(self._is_gloo, list(self._c10d._world.pg_names))):
            return retrying(explicit, lambda left: self._wait(work, timedelta(seconds=left)), "timed out")
        deadline = Deadline(explicit)  # a timed wait on NCCL aborts the communicator, so it cannot be repeated
        while not work.is_completed() and deadline.remaining():
            time.sleep(min((time.monotonic() - deadline.began) / 100, 0.1))
        return self._wait(work, _INSTANT)

    def patch_barriers(self) -> None:
        c10d = self._c10d

        @_replace(c10d, "monitored_barrier")
        def monitored_barrier(
            original: Any, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
        ) -> Any:
            timeout = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
            timeout = c10d.default_pg_timeout if timeout is None else timeout
            if not isinstance(timeout, timedelta) or c10d._rank_not_in_group(group):
                return original(group, timeout, wait_all_ranks)
            seconds = allowance(timeout.total_seconds())
            member = group or c10d._get_default_group()
            # Only rank 0 keeps the time, so that it can name the rank that is missing.
            with self._bounded(
                [member], "monitored_barrier", seconds if member.rank() == 0 else self._seconds.get(member)
            ):
                return original(group, lengthen_delta(timeout), wait_all_ranks)

        @_replace(self._native.ProcessGroup, "barrier")
        def barrier(original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
            settings = options.get("opts")
            if settings is None or settings.timeout <= _NO_TIMEOUT:
                return original(group, *arguments, **options)
            timeout, settings.timeout = settings.timeout, lengthen_delta(settings.timeout)
            work = original(group, *arguments, **options)
            if work is not None and group in self._seconds and self._is_gloo(group):
                self._watched[work] = (group, "barrier", allowance(timeout.total_seconds()))
            return work
