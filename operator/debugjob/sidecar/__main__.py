"""The sidecar container: python -m debugjob.sidecar DEBUG_PORT POD_IP STATE_PORT PEER_NAME_TEMPLATE WORLD_SIZE"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from ..wire import environment
from .launcher import PodLauncher
from .pauses import StatePorts
from .rank import Sidecar


async def _serve(debug_port: str, pod_ip: str, state_port: str, peer_name: str, world_size: str) -> None:
    others = [rank for rank in range(int(world_size)) if rank != int(os.environ[environment.POD_RANK])]
    peers = StatePorts([peer_name.format(rank=rank) for rank in others], int(state_port))
    sidecar = Sidecar(os.environ, peers, PodLauncher(Path(os.environ[environment.RUN_DIR])), shares_files=False)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await sidecar.start(int(debug_port), shared=True)
    state_server = await asyncio.start_server(sidecar.history.publish, pod_ip, int(state_port), backlog=1024)
    await stopping.wait()
    state_server.close()
    await sidecar.stop()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
