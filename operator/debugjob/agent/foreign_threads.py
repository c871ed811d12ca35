"""Follows PyTorch into the threads that C++ owns, where a debugger sees nothing before Python 3.12."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import process
from .counts import counts
from .identity import identity
from .support import is_being_compiled, survives_errors


def _entering(purpose: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def entered(*arguments: Any, **options: Any) -> Any:
        if is_being_compiled():  # compiled autograd traces hooks
            return function(*arguments, **options)
        counts.calls += 1
        engine = process.current.engine
        if engine is not None:
            engine.enter_foreign_thread(purpose)
        return function(*arguments, **options)

    return entered


def _follow(owner: Any, name: str, purpose: str) -> None:
    """For a function that C++ calls."""
    if hasattr(owner, name):
        setattr(owner, name, _entering(purpose, getattr(owner, name)))


def _follow_registered(owner: Any, name: str, purpose: str) -> None:
    """For a function whose last argument is a callback that C++ calls later."""
    if not hasattr(owner, name):
        return
    register = getattr(owner, name)

    @functools.wraps(register)
    def register_followed(*arguments: Any, **options: Any) -> Any:
        if options:
            return register(*arguments, **{key: _entering(purpose, value) for key, value in options.items()})
        return register(*arguments[:-1], _entering(purpose, arguments[-1]))

    setattr(owner, name, register_followed)


def follow_callbacks(torch: Any) -> None:
    for name in ("then", "add_done_callback"):
        _follow_registered(torch._C.Future, name, "future callback")
    for name in ("register_hook", "register_post_accumulate_grad_hook"):
        _follow_registered(torch.Tensor, name, "autograd hook")
    for name in ("apply", "apply_boxed"):
        _follow(torch.autograd.function.BackwardCFunction, name, "autograd function")
    _follow(torch.utils.hooks.BackwardHook, "_pack_with_none", "autograd hook")  # it precedes a module's hooks
    _follow_registered(torch.distributed, "_register_comm_hook", "DDP communication hook")


def follow_rpc(internal: Any) -> None:
    _follow(internal, "_run_function", "RPC handler")

    def keep(*arguments: Any, **options: Any) -> None:
        error = sys.exc_info()[1]
        if error is not None and sys._getframe(1).f_code.co_name == "_run_function":
            process.current.keep_error(error, "an RPC handler")

    internal.RemoteException.__init__ = keep  # it is a named tuple, made in __new__


def _announce_rank() -> None:
    from .evidence import notes

    agent = process.current
    with contextlib.suppress(ValueError, RuntimeError, LookupError):
        me = identity()
        if not hasattr(sys.exit, "__wrapped__"):
            agent.link.send("identity", rank=me.rank)
            notes.write(dataclasses.replace(notes.blank(), world_size=me.world_size))
            sys.exit = _noting_its_caller(sys.exit)
    if agent.engine is not None:
        agent.engine.announce_threads()


@survives_errors
def _note_exit(caller: FrameType) -> None:
    from .evidence import excerpts, frames, notes

    if frames.is_users(caller):
        place = frames.record_of(caller.f_code.co_filename, caller.f_lineno)
        notes.write(dataclasses.replace(notes.blank(), exit_at=excerpts.tell(place)))


def _noting_its_caller(leave: Any) -> Any:
    """A rank that leaves early kills its peers, and would leave no trace itself."""

    @functools.wraps(leave)
    def noting(*code: object) -> None:
        _note_exit(sys._getframe(1))
        leave(*code)

    return noting


def _announce_rank_after(owner: Any, name: str) -> None:
    """A process that mp.spawn started learns its rank only now."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def announcing(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        _announce_rank()
        return result

    setattr(owner, name, announcing)


def follow_process_group(c10d: Any) -> None:
    _announce_rank_after(c10d, "_update_default_pg")


def follow_rpc_agent(api: Any) -> None:
    _announce_rank_after(api, "_init_rpc_states")
