"""Hands this pod's recordings out. A client that follows one is given time to fetch its end."""

import asyncio
import base64
import contextlib
import os
import time
from pathlib import Path

from ..hub.peer import Refusal
from ..wire import environment, recording
from ..wire.framing import Json

_PIECE_BYTES = 2**20
_ABSENT_SECONDS = 3.0  # after which a follower is taken to have left
_LINGER_SECONDS = 25.0  # within the usual grace period
_POLL_SECONDS = 0.05


class Recordings:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._followed_at: dict[int, float] = {}  # by rank
        self._is_final = False

    def _directory(self, rank: int) -> Path:
        return self._run_dir / f"{environment.RECORDING_PREFIX}{rank}"

    def describe(self, rank: int, follows: bool) -> Json:
        if follows:
            self._followed_at[rank] = time.monotonic()
        elif self._is_final:
            self._followed_at.pop(rank, None)
        directory, sizes = self._directory(rank), {}
        try:
            paths = recording.segments(str(directory)) if os.path.lexists(directory) else []
        except OSError as error:
            raise Refusal(f"its sidecar cannot read debug.recordPath ({error.strerror})") from None
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                sizes[os.path.basename(path)] = os.path.getsize(path)
        return {"sizes": sizes, "isFinal": self._is_final}

    def read(self, rank: int, name: str, offset: int) -> Json:
        """Nothing, of a segment that has been dropped."""
        if not recording.SEGMENT.fullmatch(name) or offset < 0:
            raise Refusal(f"{name!r} is not part of a recording")
        if rank in self._followed_at:
            self._followed_at[rank] = time.monotonic()
        try:
            with (self._directory(rank) / name).open("rb") as file:
                file.seek(offset)
                return {"data": base64.b64encode(file.read(_PIECE_BYTES)).decode()}
        except FileNotFoundError:
            return {"data": ""}
        except OSError as error:
            raise Refusal(f"its sidecar cannot read debug.recordPath ({error.strerror})") from None

    async def let_followers_finish(self) -> None:
        self._is_final, deadline = True, time.monotonic() + _LINGER_SECONDS
        while (now := time.monotonic()) < deadline:
            if all(now - then > _ABSENT_SECONDS for then in self._followed_at.values()):
                return
            await asyncio.sleep(_POLL_SECONDS)
