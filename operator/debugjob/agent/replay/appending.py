"""Appends to a new file. Large pieces go past the page cache, since filling that is most of a write's CPU time."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Sequence
from typing import Any

_BLOCK_BYTES = 4096  # to which a direct write's place, length and memory must be aligned
_LEAST_DIRECT_BYTES = 128 * 1024
_STAGE_BYTES = 4 * 2**20


class Appender:
    def __init__(self, path: str) -> None:
        self._cached = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_EXCL, 0o666)
        self._length = 0
        self._direct: int | None = None
        with contextlib.suppress(AttributeError, OSError):  # not every system or file system has it
            self._direct = os.open(path, os.O_WRONLY | os.O_DIRECT)
        self._stage = memoryview(mmap.mmap(-1, _STAGE_BYTES))  # shared, so that a fork cannot disturb a write

    def append(self, blobs: Sequence[Any], use_cache: bool) -> None:
        """The cache is for a disk that has fallen behind: the job must not wait for it."""
        for blob in blobs:
            rest = memoryview(blob).cast("B")
            while rest:
                if use_cache or self._direct is None or len(rest) < _LEAST_DIRECT_BYTES:
                    written = os.pwrite(self._cached, rest, self._length)
                elif to_a_block := -self._length % _BLOCK_BYTES:
                    written = os.pwrite(self._cached, rest[:to_a_block], self._length)
                else:
                    written = self._write_blocks(self._direct, rest)
                self._length += written
                rest = rest[written:]

    def _write_blocks(self, descriptor: int, data: memoryview) -> int:
        size = min(len(data) - len(data) % _BLOCK_BYTES, _STAGE_BYTES)
        self._stage[:size] = data[:size]
        try:
            return os.pwrite(descriptor, self._stage[:size], self._length)
        except OSError:  # if the cause is a full disk, the next write tells of it
            self._direct = None
            os.close(descriptor)
            return 0

    def close(self) -> None:
        os.close(self._cached)
        if self._direct is not None:
            os.close(self._direct)
