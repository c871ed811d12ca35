"""The sidecar container: python -m debugjob.sidecar DEBUG_PORT POD_IP STATE_PORT PEER_NAME_TEMPLATE WORLD_SIZE"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

from ..wire import environment
from .following import Feed
from .launcher import PodLauncher
from .rank import Sidecar
from .state import DebugState
from .state_port import StatePort


async def _serve(debug_port: str, pod_ip: str, state_port: str, peer_name: str, world_size: str) -> None:
    hosts, state = [peer_name.format(rank=pod) for pod in range(int(world_size))], DebugState()
    port = StatePort(state, hosts, int(os.environ[environment.POD_RANK]), int(state_port))
    launcher = PodLauncher(Path(os.environ[environment.RUN_DIR]))
    sidecar = Sidecar(os.environ, port.others, launcher, shares_files=False, state=state)
    port.feed = Feed(sidecar.evidence.journal, sidecar.hold)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await sidecar.start(int(debug_port), shared=True)
    state_server = await asyncio.start_server(port.serve, pod_ip, int(state_port), backlog=1024)
    await stopping.wait()
    print(environment.LAST_WORDS + json.dumps(sidecar.evidence.last_words(), separators=(",", ":")), flush=True)
    state_server.close()
    await sidecar.recordings.let_followers_finish()
    await sidecar.stop()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
