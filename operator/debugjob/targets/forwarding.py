"""Local ports that lead to ranks' debug ports. Each connection gets a stream of its own, so none goes stale."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable

from ..errors import UserError, port_error
from ..hub.guard import is_from_this_user
from .target import Target, may_pass

_PATIENCE_SECONDS = 30.0
_RETRY_SECONDS = 0.3


async def forward(target: Target, pod: int, port: int, complain: Callable[[str], None]) -> asyncio.Server:
    try:
        return await asyncio.start_server(functools.partial(_relay, target, pod, complain), "127.0.0.1", port)
    except OSError as error:
        raise port_error(port, error, "--base-port") from None


async def _relay(
    target: Target,
    pod: int,
    complain: Callable[[str], None],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
        if not is_from_this_user(writer.get_extra_info("socket")):
            return
        try:
            far_reader, far_writer = await _open(target, pod)
        except (OSError, UserError) as error:
            complain(f"cannot reach rank {pod}: {error}")
            return
        with contextlib.closing(far_writer):
            copies = [asyncio.create_task(_copy(reader, far_writer)), asyncio.create_task(_copy(far_reader, writer))]
            try:
                await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for copy in copies:
                    copy.cancel()


async def _open(target: Target, pod: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Waits out a pod that is starting or being replaced."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            snapshot = await target.read()
            rank = snapshot.rank(pod)
            if rank is None or rank.state != "Running":
                raise UserError(f"it is {rank.state.lower() if rank else 'pending'}; see debugjob status")
            return await asyncio.open_connection(sock=await target.open(snapshot, pod))
        except (OSError, UserError) as error:
            if not may_pass(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(64 * 1024):
            writer.write(data)
            await writer.drain()
