"""The rank's Python processes, each of which keeps a connection to us. Messages are JSON lines with a `type`.

From an agent:
    hello {protocol, pid, kind, state}   first, and again if we restart
    gate {id, wait}                      before user code runs; answered "attached" if a client has come
    promoted                             a worker now wants the debugger
    state {state}                        "", Waiting or Holding
    kept                                 it keeps an earlier error
    paused {id, seconds}                 answered with how many of those last seconds some rank was paused
    failed {message}                     the debugger could not start
    dap {token}                          first on a second connection, which then carries DAP
To an agent:
    answer {id, value}
    preload, wake {token}, sleep         import, start or stop the debugger
    watch {lines, functions}             where a worker should ask to be promoted
    show_kept, end, notice {text}
"""

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import cast

from ..hub.member import Member
from ..hub.peer import MALFORMED
from ..wire.framing import Json

_LONGEST_LINE = 16 * 1024 * 1024


class Process(asyncio.Protocol):
    def __init__(self, on_message: Callable[["Process", Json], None], on_exit: Callable[["Process"], None]) -> None:
        self.pid = 0
        self.kind = ""
        self.state = ""
        self.is_at_gate = False
        self.keeps_error = False
        self.member: Member | None = None
        self._on_message, self._on_exit = on_message, on_exit
        self._unfinished = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if len(self._unfinished) > _LONGEST_LINE:
            self.transport.abort()
        for line in lines:
            with contextlib.suppress(*MALFORMED):
                self._on_message(self, json.loads(line))

    def connection_lost(self, error: Exception | None) -> None:
        self._on_exit(self)

    def tell(self, kind: str, **fields: object) -> None:
        if not self.transport.is_closing():
            self.transport.write(json.dumps({"type": kind, **fields}).encode() + b"\n")
