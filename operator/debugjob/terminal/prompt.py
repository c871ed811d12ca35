"""Reads the terminal debugger's commands, from a person or from a pipe."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.patch_stdout import patch_stdout

from ..errors import UserError
from ..hub.peer import Peer, Refusal
from ..platforms import handling_signal
from ..wire.ranks import split_rank_prefix
from ..wire.text import printable
from .commands import Commands
from .view import SessionView

_COMPLETION_SECONDS = 2.0
_NEWS_SECONDS = 0.1


def _show(text: str) -> None:
    print(printable(text), flush=True)


async def debug(connection: socket.socket, all_code: bool, is_stopping: bool) -> int:
    """Returns the exit code: 1 if a piped command failed. `is_stopping`: a rank will stop as soon as we attach."""
    view = SessionView(await Peer.over(connection), _show)
    commands = Commands(view, _show)
    try:
        await view.ask("attach", justMyCode=not all_code, redirectOutput=True)
    except Refusal as refusal:
        raise UserError(str(refusal)) from None
    reader = _Terminal(commands) if sys.stdin.isatty() else _Pipe()
    failed = False
    if is_stopping:
        await _interruptibly(commands, "continue")
    while not commands.is_finished and not view.has_ended and (line := await _next_line(reader, commands)) is not None:
        if view.thread is None and view.has_arrival and line.strip() not in ("c", "cont", "continue"):
            await commands.await_stop()
        failed |= not await _interruptibly(commands, line)
    with contextlib.suppress(Refusal):
        await view.leave()
    return int(failed and isinstance(reader, _Pipe))


async def _next_line(reader: "_Terminal | _Pipe", commands: Commands) -> str | None:
    """Meanwhile, show a stop that comes unasked. A script's next `c` expects any other than a restart's."""
    view, reading = commands.view, asyncio.create_task(reader.read())
    while not reading.done() and not view.has_ended:
        await asyncio.wait([reading], timeout=_NEWS_SECONDS)
        is_welcome = isinstance(reader, _Terminal) or view.has_lost_its_thread
        if is_welcome and view.thread is None and view.has_arrival and not reading.done():
            with contextlib.suppress(Refusal):
                await commands.await_stop()
    return await reading


async def _interruptibly(commands: Commands, line: str) -> bool:
    """The first Ctrl-C pauses the job; the second gives the prompt back."""
    running = asyncio.create_task(commands.run(line))
    pausing: list[asyncio.Task[None]] = []

    async def pause() -> None:
        with contextlib.suppress(Refusal):
            if not await commands.interrupt():
                running.cancel()

    def on_interrupt() -> None:
        running.cancel() if pausing else pausing.append(asyncio.create_task(pause()))

    with handling_signal(signal.SIGINT, on_interrupt):
        await asyncio.wait([running])
    try:
        return running.cancelled() or running.result() is None
    except Refusal as refusal:
        _show(f"*** {str(refusal).strip().rpartition(chr(10))[2]}")
        return False


class _Pipe:
    def __init__(self) -> None:
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()
        # A daemon, so that a pipe left open cannot keep us from exiting.
        threading.Thread(target=self._fill, args=[asyncio.get_running_loop()], daemon=True).start()

    def _fill(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError), open(os.dup(0), encoding="utf-8-sig", errors="replace") as lines:
            for line in lines:
                loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, None)

    async def read(self) -> str | None:
        return await self._lines.get()


class _Terminal:
    def __init__(self, commands: Commands) -> None:
        self._view = commands.view
        self._previous = ""
        self._prompt: PromptSession[str] = PromptSession(
            history=_history(), completer=_Completer(commands), complete_while_typing=False
        )
        _show("Attached. Set breakpoints with b FILE:LINE, then c; or pause. Type help for more.")

    def _text(self) -> str:
        return "(running) " if self._view.thread is None else f"(rank {self._view.rank}) "

    async def read(self) -> str | None:
        try:
            with patch_stdout():
                line = await self._prompt.prompt_async(self._text, refresh_interval=5 * _NEWS_SECONDS)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None
        self._previous = line.strip() or self._previous  # as in pdb, an empty line repeats
        return self._previous


def _history() -> History:
    directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "debugjob"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "history").touch(0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(directory / "history")


class _Completer(Completer):
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        word, space, rest = document.text_before_cursor.partition(" ")
        if not space:
            return [Completion(name, -len(word)) for name in (*self._commands.names, "@all") if name.startswith(word)]
        is_place = word in ("b", "break", "tbreak", "logpoint")
        return PathCompleter().get_completions(Document(rest), complete_event) if is_place else []

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        for completion in self.get_completions(document, complete_event):
            yield completion
        view = self._commands.view
        text = re.split(r"[^\w.]", split_rank_prefix(document.text_before_cursor)[1])[-1]
        typed = text.rpartition(".")[2]
        with contextlib.suppress(Refusal, TimeoutError):
            asking = view.ask("completions", frameId=view.frame["id"], text=text, column=len(text) + 1)
            for target in (await asyncio.wait_for(asking, _COMPLETION_SECONDS))["targets"]:
                if target["label"].startswith(typed):
                    yield Completion(printable(target["label"]), -len(typed))
