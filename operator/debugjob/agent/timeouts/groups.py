"""The ways in which a process group gets its timeout: by being made, split, merged or told."""

from __future__ import annotations

import functools
import sys
import time
from datetime import timedelta
from typing import Any

from .. import flight, process
from . import calls, collectives, gloo, nccl, stores, traffic
from .deadlines import (
    ENFORCED,
    Alarm,
    Deadline,
    allowance,
    end_process,
    lengthen_delta,
    on_another_thread,
    own_delta,
    seconds_of,
    watchdog,
)
from .patching import Call, TimeoutField, harmlessly, native, replace, say_left_alone

_DEFAULT = timedelta(minutes=30)
_UNTIMED = ("fake", "mpi")


def patch(c10d: Any) -> None:
    _patch_constructors()
    _patch_plugins(c10d)
    _patch_setters()
    calls.patch()
    stores.patch_barrier(c10d)
    for name, position in (("split_group", 1), ("merge_remote_group", 2)):
        replace(native().ProcessGroup, name)(functools.partial(_derive, position))
    TimeoutField(native().Backend.Options, "_timeout")


def _can_lengthen(kind: str) -> bool:
    """Where we cannot, the log says why."""
    if not ENFORCED:
        return True
    if kind == "gloo":
        obstacle = gloo.obstacle() or flight.GLOO.obstacle()
    else:
        obstacle = nccl.obstacle() or flight.NCCL.obstacle()
    if native().get_debug_level() == native().DebugLevel.DETAIL:  # its checks wait in C++, and are not recorded
        obstacle = "TORCH_DISTRIBUTED_DEBUG is DETAIL"
    if obstacle:
        say_left_alone(f"the timeouts of {kind} groups", obstacle)
    return not obstacle


def _for_torch(backend: Any, timeout: Any) -> Any:
    """The timeout to give `backend`. If it is a lengthened one, it is watched from now on."""
    if not ENFORCED:
        return lengthen_delta(timeout)
    timeout = own_delta(timeout)
    channel = gloo.channels.get(backend)
    if channel and channel.is_watched:
        channel.seconds = allowance(seconds_of(timeout))
        collectives.of_gloo.expect(seconds_of(timeout))
    elif nccl.is_nccl(backend) and _can_lengthen("NCCL"):
        collectives.of_nccl.expect(seconds_of(timeout))
    else:
        return timeout
    return lengthen_delta(timeout)


def _store_in(options: Any, timeout: Any) -> None:
    field = native().Backend.Options._timeout
    getattr(field, "real", field).__set__(options, timeout)


def _backends(group: Any) -> set[Any]:
    return {group._get_backend(device) for device in group._device_types}


def _connect(seconds: float, call: Any, is_excused: Any = bool) -> Any:
    error = sys.modules["torch.distributed"].DistStoreError(f"connecting a process group timed out after {seconds:g} s")
    return on_another_thread(seconds, call, error, is_excused)


def _patch_constructors() -> None:
    @replace(getattr(native(), "ProcessGroupGloo", None), "__init__")
    def make_gloo(original: Any, backend: Any, *arguments: Any, **options: Any) -> None:
        call, is_lengthened = Call(arguments, options), _can_lengthen("gloo")
        settings = call.get(3, "options")
        has_settings = isinstance(settings, native().Backend.Options)
        timeout = own_delta(settings._timeout if has_settings else call.get(3, "timeout", _DEFAULT))
        given = lengthen_delta(timeout) if is_lengthened else timeout
        if has_settings:
            _store_in(settings, given)
        else:
            call.put(3, "timeout", given)
        if not ENFORCED:
            call.to(original, backend)
            return
        sockets, store = traffic.open_sockets(), call.get(0, "store")
        seconds = allowance(seconds_of(timeout))
        if is_lengthened and seconds and isinstance(store, native().Store):
            # A rank that never comes is missed in the store. The rest of connecting needs a deadline of its own.
            store = stores.patient(store)
            call.put(0, "store", store)
            _connect(seconds, lambda: call.to(original, backend), store.has_waited)
        else:
            call.to(original, backend)
        gloo.stores[backend] = store
        with harmlessly():
            gloo.channels[backend] = gloo.Channel(backend, traffic.open_sockets() - sockets, is_lengthened)
            _for_torch(backend, timeout)
            gloo.label(backend)

    @replace(getattr(native(), "ProcessGroupNCCL", None), "__init__")
    def make_nccl(original: Any, backend: Any, *arguments: Any, **options: Any) -> None:
        original(backend, *arguments, **options)
        with harmlessly():
            timeout = backend.options._timeout
            _store_in(backend.options, _for_torch(backend, timeout))
            if ENFORCED and _can_lengthen("NCCL"):
                _warn_of_a_pause_before_connecting(Call(arguments, options).get(0, "store"))

    @replace(native().ProcessGroup, "_register_backend")
    def register(original: Any, group: Any, *arguments: Any, **options: Any) -> None:
        original(group, *arguments, **options)
        if (backend := Call(arguments, options).get(2, "backend")) is not None:
            gloo.join(group, backend)


def _warn_of_a_pause_before_connecting(store: Any) -> None:
    """NCCL connects in its first collective. It waits on the store in C++ then, where we cannot watch it."""
    began, patience = time.monotonic(), seconds_of(store.timeout) / 2

    def check() -> float | None:
        if collectives.of_nccl.groups:
            return None
        if process.current.paused_since(began) < patience:
            return patience / 4
        say_left_alone("the wait for rank 0 in NCCL's first collective", "torch waits there on the store, in C++")
        return None

    if patience > 0:
        watchdog.add(check, patience)


def _patch_plugins(c10d: Any) -> None:
    """Backends other than gloo and NCCL can be reached only on their way through torch's Python."""

    @replace(c10d, "_new_process_group_helper")
    def create(original: Any, *arguments: Any, **options: Any) -> Any:
        call = Call(arguments, options)
        with harmlessly():
            names = set(c10d.BackendConfig(call.get(3, "backend")).get_device_backend_map().values())
            timeout = call.get(7, "timeout")
            others = names - {"gloo", "nccl", *_UNTIMED}
            if others and (not ENFORCED or _watch_plugins(others, seconds_of(timeout))):
                call.put(7, "timeout", lengthen_delta(timeout))
        return call.to(original)


def _watch_plugins(names: set[str], seconds: float) -> bool:
    if strangers := sorted(name for name in names if "nccl" not in name):  # a variant of NCCL shares its recorder
        say_left_alone(f"the timeouts of {strangers[0]} groups", "only gloo's and NCCL's can be watched")
        return False
    if not _can_lengthen("NCCL"):
        return False
    collectives.of_nccl.expect(seconds)
    return True


def _patch_setters() -> None:
    def set_on_backend(original: Any, backend: Any, timeout: Any) -> None:
        original(backend, _for_torch(backend, timeout))

    for kind in ("Backend", "ProcessGroupGloo", "ProcessGroupNCCL"):
        for name in ("set_timeout", "_set_default_timeout"):
            replace(getattr(native(), kind, None), name)(set_on_backend)

    @replace(native().ProcessGroup, "set_timeout")
    def set_on_group(original: Any, group: Any, timeout: Any) -> None:
        original(group, timeout if ENFORCED else lengthen_delta(timeout))
        with harmlessly():
            for backend in _backends(group):
                _set_if_known(backend, timeout)

    @replace(getattr(native(), "ProcessGroupNCCL", None), "_add_ephemeral_timeout")
    def extend(original: Any, backend: Any, timeout: Any) -> None:
        original(backend, timeout)
        with harmlessly():
            collectives.of_nccl.extensions[backend.uid] += seconds_of(timeout)


def _set_if_known(backend: Any, timeout: Any) -> None:
    if gloo.is_gloo(backend) or nccl.is_nccl(backend):
        setter = getattr(backend, "set_timeout", None) or backend._set_default_timeout
        setter(timeout)


def _derive(position: int, original: Any, parent: Any, *arguments: Any, **options: Any) -> Any:
    """`split_group` and `merge_remote_group` make their backends in C++, from the parent's options."""
    call, sockets = Call(arguments, options), traffic.open_sockets()
    is_merge = original.__name__ != "split_group"
    timeout = call.get(position, "timeout", _DEFAULT if is_merge else None)
    settings = None if is_merge else call.get(2, "opts")
    if timeout is None and isinstance(settings, native().Backend.Options):
        timeout = settings._timeout
    backends, channel = _backends(parent), gloo.channels.get(parent)
    is_watched = bool(channel and channel.is_watched)
    # torch writes the timeout into the parent's options too, so it must suit all the parent's backends.
    suits_all = all(is_watched if gloo.is_gloo(b) else nccl.is_nccl(b) and _can_lengthen("NCCL") for b in backends)
    if timeout is not None and (suits_all or not ENFORCED):
        call.put(position, "timeout", lengthen_delta(timeout))
    if not ENFORCED:
        return call.to(original, parent)

    seconds = None
    if channel and is_watched and (suits_all or timeout is None):
        own = channel.backend().options._timeout if timeout is None else timeout  # type: ignore[union-attr]
        size = call.get(1, "size", 2) if is_merge else len(call.get(0, "ranks", ()))
        seconds = allowance(seconds_of(own))
        seconds = seconds and seconds * max(size - 1, 1)  # gloo gives each peer the whole timeout
    child = _derive_within(seconds, len(backends) == 1, lambda: call.to(original, parent))
    with harmlessly():
        for backend in _backends(child) if child is not None else ():
            if gloo.is_gloo(backend):
                gloo.channels[backend] = gloo.Channel(backend, traffic.open_sockets() - sockets, is_watched)
                gloo.join(child, backend)
            if gloo.is_gloo(backend) or nccl.is_nccl(backend):
                _set_if_known(backend, backend.options._timeout)
    return child


def _derive_within(seconds: float | None, is_only_gloo: bool, derive: Any) -> Any:
    if not seconds:
        return derive()
    if is_only_gloo:
        return _connect(seconds, derive)
    # NCCL must stay on this thread, whose device is set.
    alarm = Alarm(Deadline(seconds), lambda: end_process("connecting a process group", seconds))
    try:
        return derive()
    finally:
        alarm.cancel()
