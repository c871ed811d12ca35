"""Follows multiprocessing's children, which skip sitecustomize when forked and sys.excepthook always."""

from __future__ import annotations

import functools

from . import process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WORKER_ID_ARGUMENT = 10  # of torch's _worker_loop


def follow_multiprocessing(module: Any) -> None:
    bootstrap = module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def bootstrap_followed(child: Any, *arguments: Any, **options: Any) -> Any:
        agent = process.current
        started_by = getattr(getattr(child, "_target", None), "__module__", None)
        if started_by == "torch.utils.data._utils.worker":
            agent.label = f"loader worker {child._args[_WORKER_ID_ARGUMENT]}"
        else:
            agent.label = child.name
            agent.become_program()
            child.run = _holding_errors(child.run, wrapped_by_torch=started_by == "torch.multiprocessing.spawn")
        agent.pass_gate()
        return bootstrap(child, *arguments, **options)

    module.BaseProcess._bootstrap = bootstrap_followed


def _holding_errors(run: Callable[[], None], wrapped_by_torch: bool) -> Callable[[], None]:
    def run_holding_errors() -> None:
        try:
            run()
        except BaseException as ending:
            # mp.spawn catches the error, saves its text for the parent, and exits.
            error = ending.__context__ if wrapped_by_torch and isinstance(ending, SystemExit) else ending
            if isinstance(error, Exception):
                from .postmortem import on_uncaught

                on_uncaught(error, None)
            raise

    return run_holding_errors
