"""Timeouts given to one call on a process group, and the waits that the flight recorder does not see."""

from __future__ import annotations

import contextlib
import functools
import re
import time
import weakref
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from .. import flight
from ..counts import counts
from . import collectives, gloo
from .deadlines import ENFORCED, Alarm, Deadline, allowance, lengthen_delta, own_delta, retrying, seconds_of
from .patching import Call, native, replace

_INSTANT = timedelta(milliseconds=1)
_NO_TIMEOUT = timedelta(0)
_COLLECTIVE = re.compile("_?(allreduce|all_?gather|all_?to_?all|barrier|broadcast|gather|reduce|scatter)")


class Transfer(NamedTuple):
    op: str
    group: Any
    peer: int | None


def patch() -> None:
    waits = _Waits()
    for owner in (native().ProcessGroup, native().Backend):
        for name in filter(_COLLECTIVE.match, list(vars(owner))):
            setattr(owner, name, _collective(getattr(owner, name)))
        replace(owner, "monitored_barrier")(_monitored_barrier)
        for name in ("send", "recv", "recv_anysource") if ENFORCED else ():
            replace(owner, name)(functools.partial(waits.note_transfer, name))
    waits.patch()


def _collective(original: Any) -> Any:
    """A collective's own timeout comes last, by itself or in its options."""

    @functools.wraps(original)
    def start(group: Any, *arguments: Any, **options: Any) -> Any:
        channel = gloo.channels.get(group)
        if ENFORCED and not (channel and channel.is_watched):  # NCCL goes by the group's timeout alone
            return original(group, *arguments, **options)
        last = options.get("opts", options.get("timeout", arguments[-1] if arguments else None))
        seconds = seconds_of(getattr(last, "timeout", last))
        if seconds > 0:
            collectives.of_gloo.expect(seconds)
            work = _start_lengthened(original, group, Call(arguments, options), last)
        else:
            work = original(group, *arguments, **options)
        if channel and work is not None:
            channel.latest = weakref.ref(work)
            channel.latest_seconds = allowance(seconds) if seconds > 0 else channel.seconds
        return work

    return start


def _start_lengthened(original: Any, group: Any, call: Call, last: Any) -> Any:
    if not hasattr(last, "timeout"):
        call.put(len(call.arguments) - ("timeout" not in call.options), "timeout", lengthen_delta(last))
        return call.to(original, group)
    last.timeout = lengthen_delta(last.timeout)
    try:
        return call.to(original, group)
    finally:
        last.timeout = own_delta(last.timeout)


@contextlib.contextmanager
def _bounded(channel: gloo.Channel, what: str, deadline: Deadline) -> Iterator[None]:
    alarm = Alarm(deadline, lambda: channel.expire(what, deadline.seconds))
    try:
        yield
    except RuntimeError as error:
        _explain(error, channel.failure)
        raise
    finally:
        alarm.cancel()


def _explain(error: RuntimeError, failure: str) -> None:
    """gloo's words are about the connections that we closed, and name the timeout that we gave it."""
    if failure and failure not in str(error):
        words = re.sub(r"(?<=monitoredBarrier in )\d+", lambda found: _own_milliseconds(found[0]), str(error))
        error.args = (f"{failure} ({words})",)


def _own_milliseconds(text: str) -> str:
    return f"{seconds_of(own_delta(int(text) / 1000)) * 1000:.0f}"


def _monitored_barrier(original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
    call, channel = Call(arguments, options), gloo.channels.get(group)
    if ENFORCED and not (channel and channel.is_watched):
        return call.to(original, group)
    timeout = call.get(0, "timeout")
    if seconds_of(timeout) > 0:
        call.put(0, "timeout", lengthen_delta(timeout))
    if channel is None:
        return call.to(original, group)
    # Only rank 0 keeps the barrier's time, so that it can name the rank that is missing.
    seconds = allowance(seconds_of(timeout)) if group.rank() == 0 and seconds_of(timeout) > 0 else channel.seconds
    if not seconds:
        return call.to(original, group)
    is_one_wait = group.rank() == 0 and not call.get(1, "wait_all_ranks")
    with _bounded(
        channel, "monitored_barrier", Deadline(seconds) if is_one_wait else gloo.StepDeadline(channel, seconds)
    ):
        return call.to(original, group)


class _Waits:
    def __init__(self) -> None:
        self._wait = native().Work.wait
        self.transfers: weakref.WeakKeyDictionary[Any, Transfer] = weakref.WeakKeyDictionary()  # `why` reads these

    def note_transfer(self, name: str, original: Any, group: Any, *arguments: Any, **options: Any) -> Any:
        work = original(group, *arguments, **options)
        if work is not None and group in gloo.channels:
            call = Call(arguments, options)
            peer = None if name == "recv_anysource" else call.get(1, "dstRank" if name == "send" else "srcRank")
            if _is_for_gloo(group, call.get(0, "tensors")[0]):
                self.transfers[work] = Transfer(name[:4], group, peer)
        return work

    def patch(self) -> None:
        wait, transfers = self._wait, self.transfers

        @functools.wraps(wait)
        def patient_wait(work: Any, timeout: Any = _NO_TIMEOUT) -> Any:
            try:
                if work in transfers:
                    result = self._watched_wait(work, timeout)
                    _count(transfers[work])
                    return result
                return self._timed_wait(work, timeout) if timeout else wait(work, timeout)
            except RuntimeError as error:
                if gloo.failures and "pair closure" in str(error) and "Timed out waiting" not in str(error):
                    _explain(error, gloo.failures[-1])
                raise

        native().Work.wait = patient_wait

    def _watched_wait(self, work: Any, timeout: Any) -> Any:
        """For a send or a receive on gloo, whose time starts here."""
        transfer = self.transfers[work]
        channel = gloo.channels[transfer.group]
        seconds = allowance(seconds_of(timeout)) if timeout else channel.seconds
        if not (seconds and channel.is_watched):
            return self._wait(work, timeout)
        with _bounded(channel, f"{transfer.op} operation", Deadline(seconds)):
            return self._wait(work, lengthen_delta(timeout))

    def _timed_wait(self, work: Any, timeout: Any) -> Any:
        if not ENFORCED:
            return self._wait(work, lengthen_delta(timeout))
        seconds = allowance(seconds_of(timeout))
        if seconds is None:
            return self._wait(work, timeout)
        if not flight.uses_nccl() or any(channel.latest() is work for channel in gloo.all_channels()):
            return retrying(seconds, lambda left: self._wait(work, timedelta(seconds=left)), "timed out")
        deadline = Deadline(seconds)  # a timed wait on NCCL aborts the communicator, so it cannot be repeated
        while not work.is_completed() and deadline.remaining():
            time.sleep(min((time.monotonic() - deadline.began) / 100, 0.1))
        return self._wait(work, timeout if work.is_completed() else _INSTANT)


def _count(transfer: Transfer) -> None:
    counts.transfers += 1
    name = flight.world().pg_names.get(transfer.group)
    if name is not None and transfer.peer is not None:
        counts.partners.add((transfer.op, name, transfer.peer))


def _is_for_gloo(group: Any, tensor: Any) -> bool:
    """A group with two backends is named after one, and picks by the tensor's device."""
    return gloo.is_gloo(group) or gloo.is_gloo(group._get_backend(tensor.device))
