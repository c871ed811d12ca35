"""One rank of a local run: its keeper process and its output."""

import asyncio
import contextlib
import dataclasses
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ..wire import environment
from ..wire.exits import Exit, read_exit
from ..wire.text import LineSplitter
from .commands import Command

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_IDLE_SECONDS = 1.0  # after which an unfinished line is shown
_ENDED_FROM_A_DEBUGGER = 143


class RankProcess:
    def __init__(self, rank: int, command: Command, directory: Path, show: Callable[[int, str], None]) -> None:
        self.rank = rank
        self.exit: Exit | None = None
        self._command, self._directory, self._show = command, directory, show
        self._keeper: asyncio.subprocess.Process | None = None

    @staticmethod
    def notes_path(directory: Path) -> Path:
        return directory / "exit-notes"

    async def start(self) -> None:
        notes = self.notes_path(self._directory)
        notes.write_text("")
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches only the runner.
        self._keeper = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            _KEEPER,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._keeper.stdin
        self._keeper.stdin.write(
            json.dumps({**dataclasses.asdict(self._command), "notes": str(notes)}).encode() + b"\n"
        )

    async def finish(self) -> None:
        """Passes its output on until it ends."""
        assert self._keeper
        await self._copy_output(self._keeper)
        code = await self._keeper.wait()
        if code == 0 and (self._directory / environment.ENDED_MARKER).exists():
            code = _ENDED_FROM_A_DEBUGGER
        notes = self.notes_path(self._directory).read_text(errors="replace")
        self.exit = read_exit(self.rank, code if code >= 0 else 128 - code, time.time(), notes)

    async def _copy_output(self, keeper: asyncio.subprocess.Process) -> None:
        assert keeper.stdout
        splitter = LineSplitter()
        with (self._directory / "log").open("ab", buffering=0) as log:
            while not keeper.stdout.at_eof():
                try:
                    data = await asyncio.wait_for(keeper.stdout.read(64 * 1024), _IDLE_SECONDS)
                except TimeoutError:
                    data = b""
                with contextlib.suppress(OSError):  # a full disk must not end the job
                    log.write(data)
                for line in splitter.feed(data, time.monotonic()) if data else splitter.flush():
                    self._show(self.rank, line)
                if not data and keeper.returncode is not None:
                    break  # a process that escaped may hold the pipe open
        for line in splitter.flush():
            self._show(self.rank, line)

    def stop(self, at_once: bool = False) -> None:
        if self._keeper and self._keeper.stdin and self._keeper.returncode is None:
            self._keeper.stdin.close()
            if at_once:
                with contextlib.suppress(ProcessLookupError):
                    self._keeper.terminate()
