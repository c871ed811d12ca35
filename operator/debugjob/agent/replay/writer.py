"""Writes a recording's segments on a thread of its own, within its limit."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...wire import recording
from ..support import start_thread

_MOST_QUEUED_BYTES = 64 * 2**20
_PATIENCE_SECONDS = 10.0  # for a slow disk
_RESERVE_BYTES, _RESERVE_SHARE = 256 * 2**20, 0.05  # of the disk, whichever is less: the job needs it too


class Full(Exception):
    pass


@dataclass
class _Write:
    segment: int
    head: bytes
    blobs: Sequence[Any]
    size: int
    dropped: list[int]  # segments to remove first
    owners: Sequence[Any]  # of the blobs' memory
    ready: Any  # a GPU's event


class Writer:
    def __init__(self, limit: int, on_failure: Callable[[str], None]) -> None:
        self.limit, self._on_failure = limit, on_failure
        self.sizes = {0: 0}  # of the segments that are kept, by index
        self.segment = 0
        self.has_dropped = False
        self._name = os.urandom(4).hex()
        self._directory = ""
        self._queue: collections.deque[_Write] = collections.deque()
        self._queued_bytes = 0
        self._changed = threading.Condition()
        self._has_failed = False

    def open(self, directory: str) -> None:
        """Raises BlockingIOError if another process records there."""
        os.makedirs(directory, exist_ok=True)
        lock = os.open(os.path.join(directory, "lock"), os.O_CREAT | os.O_WRONLY, 0o666)  # held until we end
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in recording.segments(directory):
            os.remove(path)
        self._directory = directory

    def start(self, header: bytes) -> None:
        """What has been put so far comes after the header."""
        size = recording.PREFIX_BYTES + len(header)
        with self._changed:
            self._queue.appendleft(_Write(0, header, (), size, [], (), None))
            self.sizes[0] += size
            self._queued_bytes += size
        start_thread(self._write_all)

    def begin_segment(self) -> None:
        with self._changed:
            self.segment += 1
            self.sizes[self.segment] = 0

    def put(self, head: bytes, blobs: Sequence[Any] = (), owners: Sequence[Any] = (), ready: Any = None) -> None:
        size = recording.PREFIX_BYTES + len(head) + sum(map(len, blobs))
        with self._changed:
            if not self._changed.wait_for(self._has_room, _PATIENCE_SECONDS if self._directory else 0):
                raise Full("the disk cannot keep up with it")
            if not self._has_failed:
                self._queue.append(_Write(self.segment, head, blobs, size, self._make_room(size), owners, ready))
                self.sizes[self.segment] += size
                self._queued_bytes += size
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._queued_bytes < _MOST_QUEUED_BYTES

    def _make_room(self, size: int) -> list[int]:
        """The first segment stays, and so does the one that is being written."""
        if self.sizes[0] + (self.sizes[self.segment] if self.segment else 0) + size > self.limit:
            raise Full(f"it has reached debug.recordMiB, {self.limit // 2**20} MiB")
        dropped = []
        while sum(self.sizes.values()) + size > self.limit:
            dropped.append(sorted(self.sizes)[1])
            del self.sizes[dropped[-1]]
            self.has_dropped = True
        return dropped

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queued_bytes or not self._directory, _PATIENCE_SECONDS)

    def _write_all(self) -> None:
        try:
            with contextlib.ExitStack() as open_file:
                segment = None
                while True:
                    with self._changed:
                        self._changed.wait_for(lambda: self._queue)
                        write = self._queue.popleft()
                    if write.segment != segment:
                        open_file.close()
                        segment = write.segment
                        descriptor = os.open(self._path(segment), os.O_CREAT | os.O_WRONLY | os.O_EXCL, 0o666)
                        open_file.callback(os.close, descriptor)
                    self._write(write, descriptor)
                    size = write.size
                    del write  # its tensors must not be freed here once Python is ending
                    with self._changed:
                        self._queued_bytes -= size
                        self._changed.notify_all()
        except Exception as error:
            with self._changed:
                self._has_failed, self._queued_bytes = True, 0
                self._queue.clear()
                self._changed.notify_all()
            self._on_failure(f"it cannot be written to {self._directory}: {getattr(error, 'strerror', None) or error}")

    def _path(self, segment: int) -> str:
        return os.path.join(self._directory, recording.segment_name(self._name, segment))

    def _write(self, write: _Write, descriptor: int) -> None:
        for segment in write.dropped:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._path(segment))
        disk = os.fstatvfs(descriptor)
        reserve = min(_RESERVE_BYTES, _RESERVE_SHARE * disk.f_blocks * disk.f_frsize)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize - write.size < reserve:
            raise Full("the disk is nearly full")
        if write.ready is not None:
            write.ready.synchronize()
        for blob in (recording.prefix(write.head, write.blobs) + write.head, *write.blobs):
            unwritten = memoryview(blob)
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
