"""A process's connection to its sidecar: JSON lines over a Unix socket, read by one sleeping thread.

The messages are listed in sidecar/processes.py.
"""

from __future__ import annotations

import _socket
import _thread
import os
import time

from ..wire import environment
from .outside import take_the_signal
from .support import log_error, say, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Message = dict[str, Any]

_RECONNECT_SECONDS = 0.5
_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)


def dial(run_dir: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(1.0)  # a frozen sidecar's backlog fills up
        connection.connect(os.path.join(run_dir, environment.SOCKET))
        connection.settimeout(None)
    except OSError:
        connection.close()
        raise
    return connection


class Link:
    def __init__(
        self,
        run_dir: str,
        hello: Callable[[], bytes],
        on_message: Callable[[Message], None],
        on_loss: Callable[[], None],
    ) -> None:
        self._run_dir, self._hello, self._on_message, self._on_loss = run_dir, hello, on_message, on_loss
        self._socket: _socket.socket | None = None
        self._sending = _thread.allocate_lock()
        self._questions: dict[int, list[Any]] = {}
        self._asked = 0

    def open(self, patience: float = 0.0) -> None:
        deadline = time.monotonic() + patience
        while not self._connect() and time.monotonic() < deadline:
            time.sleep(0.02)
        start_thread(self._serve)

    def abandon(self) -> None:
        """In a forked child: drop the parent's connection without ending it."""
        if self._socket is not None:
            self._socket.close()

    def send(self, kind: str, **fields: object) -> bool:
        import json

        line = json.dumps({"type": kind, **fields}).encode() + b"\n"
        with self._sending:
            connection = self._socket
            try:
                if connection is not None:
                    connection.sendall(line, _NO_SIGPIPE)
            except OSError:
                return False
        return connection is not None

    def ask(self, kind: str, timeout: float, **fields: object) -> Any:
        """The sidecar's answer; None if it gives none in time."""
        answered = _thread.allocate_lock()
        answered.acquire()
        with self._sending:
            number = self._asked = self._asked + 1
        slot = self._questions[number] = [answered, None]
        try:
            if self.send(kind, id=number, **fields):
                answered.acquire(timeout=timeout)
            return slot[1]
        finally:
            self._questions.pop(number, None)

    def _answer(self, number: int, value: object) -> None:
        slot = self._questions.pop(number, None)
        if slot is not None:
            slot[1] = value
            slot[0].release()

    def _connect(self) -> bool:
        try:
            connection = dial(self._run_dir)
            connection.sendall(self._hello(), _NO_SIGPIPE)
        except OSError:
            return False
        self._socket = connection
        return True

    def _serve(self) -> None:
        take_the_signal()
        while True:
            if self._socket is not None:
                self._read(self._socket)
                with self._sending:
                    self._socket.close()
                    self._socket = None
                for number in list(self._questions):
                    self._answer(number, None)
                self._on_loss()
            time.sleep(_RECONNECT_SECONDS)
            self._connect()

    def _read(self, connection: _socket.socket) -> None:
        unfinished = b""
        while True:
            try:
                data = connection.recv(8192)
            except OSError:
                return
            if not data:
                return
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                self._dispatch(line)

    def _dispatch(self, line: bytes) -> None:
        try:
            import json

            message = json.loads(line)
            if message["type"] == "answer":
                self._answer(message["id"], message["value"])
            else:
                self._on_message(message)
        except Exception as error:
            say(f"an internal error, which leaves the program running: {error!r}")
            log_error("carrying out an order")
