"""The Debug Adapter Protocol's framing: bytes in, messages out."""

from __future__ import annotations

import json
import re
from typing import Any

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
_MAX_HEADER_BYTES = 256
_FIRST_WORD = b"content-length"
_HEADER = re.compile(rb"content-length: *([0-9]{1,18}) *(?:\r\ncontent-type:[ -~]*)?", re.IGNORECASE)


class FramingError(ValueError):
    """The stream is not DAP, or is past a limit. Nothing more can be read from it."""


def encode(message: Json) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


class Decoder:
    """Strict about the header, since an HTTP request from a web page is otherwise a valid DAP message."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._length: int | None = None

    def feed(self, data: bytes) -> list[Json]:
        self._buffer += data
        messages = []
        while self._read_header() and self._length is not None and len(self._buffer) >= self._length:
            messages.append(_parse(self._buffer[: self._length]))
            del self._buffer[: self._length]
            self._length = None
        return messages

    def _read_header(self) -> bool:
        if self._length is not None:
            return True
        end = self._buffer.find(b"\r\n\r\n", 0, _MAX_HEADER_BYTES)
        could_be_dap = _FIRST_WORD.startswith(self._buffer[: len(_FIRST_WORD)].lower())
        if end < 0 and could_be_dap and len(self._buffer) < _MAX_HEADER_BYTES:
            return False
        match = _HEADER.fullmatch(bytes(self._buffer[: max(end, 0)]))
        if not match:
            raise FramingError("this port speaks only the Debug Adapter Protocol; connect with a debugger")
        if int(match[1]) > MAX_MESSAGE_BYTES:
            raise FramingError(f"a message of {int(match[1])} bytes is past the limit of 16 MiB")
        self._length = int(match[1])
        del self._buffer[: end + 4]
        return True


def _parse(body: bytearray) -> Json:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise FramingError("a message is not a JSON object")
    return message
