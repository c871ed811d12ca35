"""Collects each process's stacks: from its agent, or from outside when that cannot run."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

from ..wire import environment
from ..wire.framing import Json
from .launcher import Launcher, ring
from .processes import Process

_GIL_SECONDS = 0.8  # an agent that has not spoken by then is taken to be locked out
_REPORT_SECONDS = 4.0
_DUMP_SECONDS = 0.5
_MOST_DUMP_BYTES = 1024 * 1024


async def inspect(process: Process, seconds: float, run_dir: Path, launcher: Launcher) -> Json:
    facts = {"pid": process.pid, "kind": process.kind, **process.identity}
    heard, report = process.ask("ping"), process.ask("inspect", seconds=seconds)
    await asyncio.wait([heard], timeout=_GIL_SECONDS)
    if not heard.done():
        before = await launcher.process_status(process.pid)
        dump = await _dump(process.pid, run_dir)
        await asyncio.wait([heard], timeout=max(seconds - _GIL_SECONDS, 0))
        if not heard.done():
            return {**facts, "dump": dump, "statuses": [before, await launcher.process_status(process.pid)]}
    await asyncio.wait([report], timeout=seconds + _REPORT_SECONDS)
    answer = report.result() if report.done() else None
    return {**facts, **answer} if isinstance(answer, dict) else {**facts, "dump": await _dump(process.pid, run_dir)}


async def _dump(pid: int, run_dir: Path) -> str:
    with contextlib.suppress(OSError), (run_dir / f"{pid}{environment.STACKS_SUFFIX}").open("rb") as file:
        file.seek(0, os.SEEK_END)
        if not ring(run_dir / f"{pid}{environment.BELL_SUFFIX}") and not os.path.exists("/proc"):
            os.kill(pid, signal.SIGURG)  # a local run on macOS
        text = b""
        for _ in range(int(_DUMP_SECONDS / 0.02)):
            await asyncio.sleep(0.02)
            more = file.read(_MOST_DUMP_BYTES - len(text))
            if text and not more:
                break
            text += more
        return text.decode(errors="replace")
    return ""


def forget(process: Process, run_dir: Path) -> None:
    for suffix in (environment.STACKS_SUFFIX, environment.BELL_SUFFIX):
        with contextlib.suppress(OSError):
            (run_dir / f"{process.pid}{suffix}").unlink()
