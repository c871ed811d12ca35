"""Our own requests to a rank's sidecar; see sidecar/services.py."""

import contextlib
import socket
from collections.abc import AsyncIterator

from ..api.model import Json
from ..errors import UserError
from ..evidence.snapshot import Snapshot
from ..hub.member import Member
from ..hub.peer import Peer
from ..wire.environment import PROTOCOL
from .target import Target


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

    async def ask(self, name: str, **arguments: object) -> Json:
        if not self._member.is_connected:
            raise UserError(f"the connection to rank {self.pod} was lost")
        reply = await self._member.ask(f"debugjob/{name}", {"protocol": PROTOCOL, **arguments})
        if reply.error is not None:
            raise UserError(reply.error)
        return reply.body


async def ask_once(target: Target, snapshot: Snapshot, pod: int, name: str, **arguments: object) -> Json:
    async with SidecarLine.over(await target.open(snapshot, pod), pod) as line:
        return await line.ask(name, **arguments)
