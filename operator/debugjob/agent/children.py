"""Follows multiprocessing's children, which skip sitecustomize when forked and sys.excepthook always."""

from __future__ import annotations

import functools

from . import process
from .crashes.exits import hold_if_crash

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
            target = getattr(getattr(child, "_target", None), "__qualname__", type(child).__name__)
            if not agent.enter_child(target, child._identity[-1]):
                return 0
            agent.become_program()
            child.run = _holding_errors(child.run)
        agent.pass_gate()
        return bootstrap(child, *arguments, **options)

    module.BaseProcess._bootstrap = bootstrap_followed


def _holding_errors(run: Callable[[], None]) -> Callable[[], None]:
    def run_holding_errors() -> None:
        try:
            run()
        except SystemExit as ending:  # mp.spawn catches the error, saves its text for the parent, and exits
            hold_if_crash(ending, ending.code)
            raise
        except Exception as error:
            from .crashes.postmortem import on_uncaught

            on_uncaught(error, None)
            raise

    return run_holding_errors
