"""The Debug Adapter Protocol's framing: bytes in, messages out."""

from __future__ import annotations

import json
import re
from typing import Any

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
_MAX_HEADER_BYTES = 256
_END_BYTES = 512
_ANSWERED = re.compile(rb'[{,] ?"request_seq": ?([0-9]{1,18})[,}]')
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
        self.most_bytes = MAX_MESSAGE_BYTES
        self.most_values: int | None = None  # parsed, they take some thirty times their text
        self.skips_large_ones = False  # of a debuggee, whose large reply should cost only its request
        self._buffer = bytearray()
        self._length: int | None = None
        self._skipped: _Skipped | None = None

    @property
    def held_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> list[Json]:
        self._buffer += data
        messages: list[Json] = []
        while self._read_header() and self._length is not None:
            if self._skipped is not None:
                if not self._skipped.take_from(self._buffer):
                    break
                messages += self._skipped.stand_in()
            elif len(self._buffer) >= self._length:
                messages.append(_parse(self._buffer[: self._length], self.most_values))
                del self._buffer[: self._length]
            else:
                break
            self._length = self._skipped = None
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
        self._length = int(match[1])
        if self._length > self.most_bytes:
            if not self.skips_large_ones:
                raise FramingError(f"a message of {self._length} bytes is past the limit of {_size(self.most_bytes)}")
            self._skipped = _Skipped(self._length)
        del self._buffer[: end + 4]
        return True


def _size(count: int) -> str:
    return f"{count >> 20} MiB" if count >> 20 else f"{count >> 10} KiB"


def too_large(size: int) -> str:
    return f"the answer takes {size / 2**20:.0f} MiB, past the limit of 16; ask for a part of it, or write it to a file"


class _Skipped:
    """A message that is too large. Only its two ends are kept, which tell what it answers."""

    def __init__(self, length: int) -> None:
        self._length = self._left = length
        self._start = self._end = b""

    def take_from(self, buffer: bytearray) -> bool:
        """Whether that was all of it."""
        part = bytes(buffer[: self._left])
        del buffer[: self._left]
        self._left -= len(part)
        self._start = (self._start + part[:_END_BYTES])[:_END_BYTES]
        self._end = (self._end + part[-_END_BYTES:])[-_END_BYTES:]
        return not self._left

    def stand_in(self) -> list[Json]:
        found = _ANSWERED.search(self._start) or _ANSWERED.search(self._end)
        refusal = {"type": "response", "success": False, "message": too_large(self._length)}
        return [{**refusal, "request_seq": int(found[1])}] if found else []


def _parse(body: bytearray, most_values: int | None) -> Json:
    if most_values and len(body) > most_values and sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise FramingError(f"a message has more than {most_values:,} values")
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise FramingError("a message is not a JSON object")
    return message
