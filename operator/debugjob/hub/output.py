"""The debuggees' output, which arrives in fragments, as whole lines."""

import asyncio

from ..wire.text import printable
from .client import Client, View

_PATIENCE_SECONDS = 0.1
_LONGEST_LINE = 64 * 1024
_CATEGORIES = ("stdout", "stderr", "console")


class Output:
    def __init__(self, client: Client, view: View) -> None:
        self._client, self._view = client, view
        self._unfinished: dict[tuple[object, int, str], str] = {}
        self._timer: asyncio.Handle | None = None

    def add(self, source: object, rank: int, category: str, text: str) -> None:
        if category == "telemetry" or self._client.peer.is_congested:
            return
        key = (source, rank, category if category in _CATEGORIES else "console")
        lines, newline, rest = (self._unfinished.pop(key, "") + text).rpartition("\n")
        if newline:
            self._send(key, lines)
        if len(rest) > _LONGEST_LINE:
            self._send(key, rest)
        elif rest:
            self._unfinished[key] = rest
            self._timer = self._timer or asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        unfinished, self._unfinished, self._timer = self._unfinished, {}, None
        for key, text in unfinished.items():
            self._send(key, text)

    def _send(self, key: tuple[object, int, str], text: str) -> None:
        _, rank, category = key
        prefix = f"[rank {rank}] " if self._view.whole_job else ""
        # A progress bar redraws its line after each carriage return.
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
        body = {"category": category, "output": "".join(f"{prefix}{printable(line)}\n" for line in lines)}
        self._client.event("output", {**body, "debugjob": {"rank": rank}} if self._client.is_hub else body)
