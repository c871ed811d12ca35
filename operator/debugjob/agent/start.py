"""Puts the agent's hooks in place, at the start of a Python process."""

from __future__ import annotations

import atexit
import os
import sys

from ..wire import environment
from . import orders, outside, process
from .crashes.exits import watch_exits
from .imports import after_import, provide_public_package
from .kinds import LAUNCHER, kind_of_this_process
from .support import stop_starting_threads, survives_errors

# The module of ours that patches each of theirs, loaded only when theirs is.
_PATCHES = {
    "multiprocessing.process": "children.follow_multiprocessing",
    "torch.distributed": "stops.replace_torch_breakpoint",
    "torch.distributed.distributed_c10d": "foreign_threads.follow_process_group",
    "torch.distributed.rpc.internal": "foreign_threads.follow_rpc",
    "torch.distributed.rpc.api": "foreign_threads.follow_rpc_agent",
    "torch": "foreign_threads.follow_callbacks",
    "torch.compiler": "support.adopt_dynamos_test",
    "torch.optim.optimizer": "steps.count_steps",
    "torch._dynamo.eval_frame": "compiling.patch_entry",
    "torch._dynamo.symbolic_convert": "compiling.patch_tracing",
    "torch._dynamo.convert_frame": "compiling.patch_conversion",
    "torch.jit._trace": "compiling.patch_jit_trace",
    "torch.fx._symbolic_trace": "compiling.patch_fx_trace",
    "torch.jit.frontend": "compiling.patch_torchscript",
}
_CRASH_PATCHES = {
    "torch.distributed.distributed_c10d": "crashes.cleanup.patch_groups",
    "torch.distributed.rpc.api": "crashes.cleanup.patch_rpc",
    "torch.utils.data.dataloader": "crashes.cleanup.patch_loader",
    "torch._utils": "crashes.workers.patch_wrapper",
}
_TIMEOUT_PATCHES = {
    "torch.distributed.distributed_c10d": "timeouts.groups.patch",
    "torch.distributed": "timeouts.stores.patch",
    "torch.distributed.rpc.api": "timeouts.rpc.patch_calls",
    "torch.distributed.rpc": "timeouts.rpc.patch_agent",
    "torch.distributed.autograd": "timeouts.rpc.patch_autograd",
    "torch.utils.data.dataloader": "timeouts.loaders.patch",
}
_PROBE_PATCHES = {
    "torch": "probes.hooks.install",
    "torch.distributed.fsdp._fully_shard._fsdp_state": "probes.hooks.wrap_fsdp",
}


def _call(name: str, *arguments: object) -> None:
    module, _, function = f"{__package__}.{name}".rpartition(".")
    getattr(__import__(module, fromlist=[function]), function)(*arguments)


def _patch_on_import(patches: dict[str, str]) -> None:
    for theirs, ours in patches.items():
        after_import(theirs, lambda module, ours=ours: _call(ours, module))  # type: ignore[misc]


def _turn_flight_recorder_on(_: object) -> None:
    """`why` and timeouts read it. This size is the default of torch 2.13, while that of 2.10 is 0."""
    if "TORCH_NCCL_TRACE_BUFFER_SIZE" not in os.environ:
        os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "2000")
    # Without it, a collective that is queued behind a rank's own kernels looks like one that waits for a peer.
    os.environ.setdefault("TORCH_NCCL_ENABLE_TIMING", "1")


def start() -> None:
    kind = kind_of_this_process()
    agent = process.current = process.Agent(kind, orders.obey, orders.sleep)
    provide_public_package()
    if sys.version_info[:2] == (3, 11):
        _call("listing_frames.mend")
    after_import("torch.distributed", _turn_flight_recorder_on)
    _patch_on_import(_PATCHES)
    if os.environ[environment.TIMEOUTS] != "Keep":
        _patch_on_import(_TIMEOUT_PATCHES)
    _catch_deaths()
    outside.log_fatal_signals()
    if kind != LAUNCHER:
        _patch_on_import(_CRASH_PATCHES)
        if agent.has_probes:
            _patch_on_import(_PROBE_PATCHES)
        watch_exits()
        sys.breakpointhook = _breakpoint
    atexit.register(stop_starting_threads)  # the first registered, so the last to run
    atexit.register(agent.stop_borrowing)
    if kind != LAUNCHER and (environment.RECORD in os.environ or environment.REPLAY in os.environ):
        _call("replay.starting.start")
    os.register_at_fork(before=agent.before_fork, after_in_parent=agent.after_fork, after_in_child=agent.after_birth)

    # We are inside the import of `site`, which pydevd imports too: its thread would wait for that to end.
    site = sys.modules["site"].__spec__
    initializing, site._initializing = getattr(site, "_initializing", False), False  # type: ignore[union-attr]
    try:
        agent.begin()
    finally:
        site._initializing = initializing  # type: ignore[union-attr]


def _breakpoint(*arguments: object, **options: object) -> object:
    if os.environ.get("PYTHONBREAKPOINT") not in (None, "", "pdb.set_trace"):
        return sys.__breakpointhook__(*arguments, **options)
    process.current.stop_in(sys._getframe(1))
    return None


def _catch_deaths() -> None:
    import threading

    print_traceback, print_thread_error = sys.excepthook, threading.excepthook

    def on_uncaught(*error: object) -> None:
        def print_it() -> None:
            print_traceback(*error)  # type: ignore[arg-type]

        # After a KeyboardInterrupt, importing would make Python forget to exit by the signal.
        if isinstance(error[1], Exception):
            _call("crashes.postmortem.on_uncaught", error[1], print_it)
        else:
            print_it()

    def on_thread_error(failure: threading.ExceptHookArgs) -> None:
        if isinstance(failure.exc_value, Exception):
            thread = failure.thread.name if failure.thread else "a thread"
            process.current.keep_error(failure.exc_value, thread)
            survives_errors(_call)("evidence.notes.write_thread_error", failure.exc_value, thread)
        print_thread_error(failure)

    def on_shutdown() -> None:
        # For a program that put its own excepthook in place of ours.
        if isinstance(getattr(sys, "last_value", None), Exception) and not hasattr(sys, "ps1"):
            _call("crashes.postmortem.on_shutdown")

    sys.excepthook, threading.excepthook = on_uncaught, on_thread_error
    threading._register_atexit(on_shutdown)  # type: ignore[attr-defined]
