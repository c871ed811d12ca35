"""Our own requests to a rank's sidecar; see sidecar/services.py."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from ..api.model import Json
from ..errors import UserError
from ..evidence.snapshot import Snapshot
from ..hub.member import Member
from ..hub.peer import Peer
from ..wire.environment import PROTOCOL, TOKEN_ARGUMENT
from ..wire.framing import Decoder, FramingError, encode
from .target import Target

_PATIENCE_SECONDS = 15.0


class SidecarLine:
    def __init__(self, pod: int) -> None:
        self.pod = pod
        self._member = Member(pod, "")

    @classmethod
    @contextlib.asynccontextmanager
    async def over(cls, connection: socket.socket, pod: int) -> AsyncIterator["SidecarLine"]:
        line, peer = cls(pod), await Peer.over(connection)
        peer.on_close = line._member.disconnect
        line._member.connect(peer)
        try:
            yield line
        finally:
            peer.close()

    @property
    def is_connected(self) -> bool:
        return self._member.is_connected

    async def ask(self, name: str, **arguments: object) -> Json:
        if not self.is_connected:
            raise UserError(f"the connection to rank {self.pod} was lost")
        reply = await self._member.ask(f"debugjob/{name}", {"protocol": PROTOCOL, **arguments})
        if reply.error is not None:
            raise UserError(reply.error)
        return reply.body


async def show_token(connection: socket.socket, token: str) -> socket.socket:
    """Returns the connection as if it were new."""
    loop, decoder = asyncio.get_running_loop(), Decoder()
    request = {"seq": 1, "type": "request", "command": "initialize", "arguments": {TOKEN_ARGUMENT: token}}
    try:
        connection.setblocking(False)
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await loop.sock_sendall(connection, encode(request))
            while data := await loop.sock_recv(connection, 4096):
                if answers := decoder.feed(data):
                    if answers[0].get("success"):
                        return connection
                    break
    except FramingError:
        pass
    except BaseException:
        connection.close()
        raise
    connection.close()
    raise ConnectionRefusedError("its sidecar is not listening, or something else on its node has the debug port")


async def ask_once(target: Target, snapshot: Snapshot, pod: int, name: str, **arguments: object) -> Json:
    async with SidecarLine.over(await target.open(snapshot, pod), pod) as line:
        return await line.ask(name, **arguments)
