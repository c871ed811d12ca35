"""Carries out the sidecar's orders, on the link's thread. They are listed in sidecar/processes.py."""

from __future__ import annotations

import os
import sys

from ..wire import environment
from . import process
from .kinds import LAUNCHER
from .link import dial
from .support import log, log_error, say, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .link import Message


def obey(message: Message) -> None:
    agent, order = process.current, message["type"]
    if order != "pulse":
        log(f"order: {order}")
    if order == "wake":
        _wake(message["token"])
    elif order == "sleep":
        sleep()
    elif order == "release":
        agent.is_released = True
        sleep()
        agent.configured.set()  # only to end the waits for it
    elif order == "preload":
        _changing_debugger(_load)
    elif order == "watch":
        from . import tripwire

        tripwire.watch(message["lines"], message["functions"])
    elif order == "show_kept":
        _show_kept_error()
    elif order == "promote":
        agent.become_program()
    elif order == "show_workers_error":
        agent.link.send("reply", id=message["id"], value=_show_workers_error(message["number"]))
    elif order == "ping":
        agent.link.send("reply", id=message["id"], value=True)
    elif order == "pulse":
        start_thread(lambda: _answer(message, _pulse))
    elif order == "inspect":
        start_thread(lambda: _answer(message, _inspect))
    elif order == "hold":
        if holding := sys.modules.get(f"{__package__}.probes.holding"):
            holding.order()
    elif order == "end":
        say("the job was ended from a debugger")
        os._exit(143)
    elif order == "notice":
        say(message["text"])


def _show_kept_error() -> None:
    agent = process.current
    if agent.engine is not None and agent.kept_error is not None:
        kept, agent.kept_error = agent.kept_error, None
        agent.engine.show_earlier_error(*kept, if_left=lambda: agent.keep_error(*kept))


def _show_workers_error(number: int) -> bool:
    from .crashes import workers

    error, engine = workers.kept(number), process.current.engine
    if error is not None and engine is not None:
        engine.show_earlier_error(error, "its batch")
    return error is not None


# Evidence


def _answer(question: Message, look: Callable[[Message], object]) -> None:
    try:
        value = look(question)
    except Exception as error:  # torch may be half imported, or Python ending
        log_error(f"answering {question['type']}")
        value = {"failure": type(error).__name__}
    process.current.link.send("reply", id=question["id"], value=value)


def _pulse(_: Message) -> object:
    with process.current.changing:  # or a fork could inherit a half-imported module
        from .crashes import cleanup
        from .evidence import pulse

        if process.current.kind != LAUNCHER:
            cleanup.look_for_a_hidden_error()
    return vars(pulse.take())


def _inspect(question: Message) -> object:
    with process.current.changing:
        import dataclasses

        from ..wire.records import to_wire
        from .crashes import cleanup
        from .evidence import report

        if process.current.kind != LAUNCHER:
            cleanup.look_for_a_hidden_error()
    if not question["seconds"]:
        return to_wire(report.stacks())
    look = report.report(question["seconds"], question.get("isStill", False), question.get("mayProbe", True))
    return to_wire(dataclasses.replace(look, unwinding=cleanup.unwinding_error()))


# The debugger


def _changing_debugger(change: Callable[[], object]) -> None:
    # Beside a busy program, each of the import's thousands of file operations would wait 5 ms for the GIL.
    interval = sys.getswitchinterval()
    with process.current.changing:
        sys.setswitchinterval(2e-5)
        try:
            change()
        finally:
            sys.setswitchinterval(interval)


def _load() -> None:
    from .loading import load_debugpy

    load_debugpy(process.current.settings[environment.DEBUGPY_DIR])


def _wake(token: str) -> None:
    agent = process.current

    def start() -> None:
        _load()
        from .engine import Engine

        connection = dial(agent.run_dir)
        connection.sendall(f'{{"type": "dap", "token": "{token}"}}\n'.encode())
        agent.engine = Engine(connection.detach(), agent)
        agent.engine.listen()

    sleep()
    try:
        _changing_debugger(start)
    except Exception as error:
        log_error("starting the debugger")
        agent.link.send("failed", message=f"{type(error).__name__}: {error}")


def sleep() -> None:
    agent = process.current
    if f"{__package__}.tripwire" in sys.modules:
        from . import tripwire

        tripwire.watch({}, [])
    engine, agent.engine = agent.engine, None
    agent.configured.clear()
    if engine is not None:
        _changing_debugger(engine.close)
