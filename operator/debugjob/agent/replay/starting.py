"""Makes this process's tape, and patches the program's libraries as it imports them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from typing import Any

from ...wire import environment
from .. import process, steps
from ..identity import identity
from ..imports import after_import
from ..kinds import PROGRAM
from ..support import say, survives_errors
from . import origin, randomness, tape


def _is_replay() -> bool:
    return environment.REPLAY in process.current.settings


def start() -> None:
    agent = process.current
    if not _is_replay():
        origin.note_start()
    elif not _header().child:
        del os.environ[environment.REPLAY]  # a program that this one starts is not the rank
    if agent.kind == PROGRAM and not (_is_replay() and _header().child):
        _begin()
    after_import("random", randomness.patch_random)
    after_import("numpy.random", randomness.patch_numpy)
    after_import("torch", _patch_torch)
    _seed_when_imported()
    agent.enter_child = _enter_child
    agent.before_exit.append(close)
    atexit.register(close)


@functools.cache
def _header() -> Any:
    from .player import read_header

    return read_header(process.current.settings[environment.REPLAY])


def _begin() -> None:
    if _is_replay():
        from .player import Player

        tape.current = Player(process.current.settings[environment.REPLAY])
    else:
        from .recorder import Recorder

        tape.current = Recorder()


def _seed_when_imported() -> None:
    def seed(module: Any) -> None:
        if not tape.active():
            return
        if module.__name__ == "torch":
            randomness.seed_torch(module)
        else:
            module.seed()

    for name in ("random", "numpy.random", "torch"):
        after_import(name, seed)


def _enter_child(target: str, number: int) -> bool:
    """Of multiprocessing, which may be a rank, as under mp.spawn. Returns whether it should run."""
    if tape.current is not None and tape.current.has_rank:  # a rank's helper
        return True
    origin.child = f"{target} {number}"
    if _is_replay() and _header().child != origin.child:
        return not _header().child.startswith(f"{target} ")  # the other ranks do not
    _begin()
    randomness.forget_draws()
    if tape.current is not None and "torch" in sys.modules:
        if _is_replay():
            _prepare_replay()
        tape.current.settle_randomness()
    return True


@survives_errors
def close() -> None:
    if tape.current is not None and tape.current.pid == os.getpid():
        tape.current.close()
        if _is_replay() and (missed := steps.awaited()):
            say(f"the program ended before step {missed}")


def _patch_torch(torch: Any) -> None:
    from . import objects, stores, windows

    distributed = torch.distributed
    randomness.patch_torch(torch)
    windows.patch_loader(torch.utils.data.dataloader._BaseDataLoaderIter)
    steps.after_each_step.append(_after_step)
    steps.before_each_step.append(_meet_lone_rank)
    objects.patch(distributed)
    stores.patch(distributed)
    _meet_rank_after(distributed.distributed_c10d)
    if not _is_replay():
        from . import taping_rpc

        if distributed.rpc.is_available():
            taping_rpc.install(distributed.rpc)
    elif tape.current is not None:
        _prepare_replay()


def _meet_rank_after(c10d: Any) -> None:
    update = c10d._update_default_pg

    @functools.wraps(update)
    def update_and_meet(group: Any) -> None:
        update(group)
        if group is not None and (current := tape.active()):
            current.meet_rank(group.rank(), group.size())

    c10d._update_default_pg = update_and_meet


def _meet_lone_rank() -> None:
    current = tape.active()
    if current is not None and not current.has_rank and not origin.child:
        with contextlib.suppress(ValueError):
            current.meet_rank(identity().rank, identity().world_size)


def _after_step() -> None:
    current = tape.active()
    if current is not None and current.has_rank and tape.context.name == tape.MAIN:
        current.at_boundary()


def _prepare_replay() -> None:
    import torch

    from . import leftovers, playing_collectives, playing_rpc, stores, values
    from .checkpoints import Checkpoints

    player: Any = tape.current
    settings, threads = process.current.settings, player.header.machine.threads
    if 0 < threads <= (os.cpu_count() or 1) and threads != torch.get_num_threads():
        torch.set_num_threads(threads)
    values.Unpickler.allows_all = environment.REPLAY_PICKLE in settings
    playing_collectives.install(player.header)
    stores.connect_to_nobody(torch.distributed)
    if torch.distributed.rpc.is_available():
        playing_rpc.install(torch.distributed.rpc, player)
    leftovers.follow_loaders(torch.utils.data.dataloader._MultiProcessingDataLoaderIter)
    stop = int(settings.get(environment.REPLAY_TO_STEP, 0))
    is_debugged = bool(stop) or settings[environment.WAIT_AT_START] == "1"
    checkpoints = steps.past = Checkpoints(int(settings[environment.REPLAY_LAST_STEP]), is_debugged)
    steps.before_each_step.append(checkpoints.before_step)
    if stop:
        steps.await_debugger_at(stop)
