"""A stream to a port on a pod's loopback, through the API server."""

import asyncio
import contextlib
import socket

import aiohttp

from ..tasks import Tasks
from .client import ApiError, Kube, resource_path

_DATA, _ERRORS = 0, 1
_CHUNK = 64 * 1024
_pumps = Tasks()


async def forward_port(kube: Kube, pod: str, port: int) -> socket.socket:
    """One end of a socket pair whose other end is relayed to the pod. Closing it ends the forward."""
    try:
        websocket = await kube.websocket(f"{resource_path('pods', kube.namespace, pod)}/portforward", ports=str(port))
    except ApiError as error:
        if error.status != 403:
            raise
        raise ApiError(
            403,
            f"you lack the right to get and create pods/portforward in namespace {kube.namespace}; "
            "ask an admin to bind the debugjob-user role to you",
        ) from None
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    _pumps.spawn(_pump(websocket, ours))
    return theirs


async def _pump(websocket: aiohttp.ClientWebSocketResponse, local: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    async def upwards() -> None:
        with contextlib.suppress(OSError, aiohttp.ClientError):
            while data := await loop.sock_recv(local, _CHUNK):
                await websocket.send_bytes(bytes([_DATA]) + data)

    async def downwards() -> None:
        greeted: set[int] = set()
        with contextlib.suppress(OSError):
            async for message in websocket:
                if message.type != aiohttp.WSMsgType.BINARY:
                    return
                channel, data = message.data[0], message.data[1:]
                if channel not in greeted:  # each channel starts with the port's number
                    greeted.add(channel)
                    data = data[2:]
                if data and channel == _ERRORS:
                    return
                await loop.sock_sendall(local, data)

    directions = [asyncio.create_task(upwards()), asyncio.create_task(downwards())]
    try:
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for direction in directions:
            direction.cancel()
        await asyncio.wait(directions)
        local.close()
        await websocket.close()
