"""When a group's sockets last carried data, which is the only sign of progress inside a gloo operation."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import struct
from typing import NamedTuple

# Of Linux's struct tcp_info: the state, and the milliseconds since data was last sent and last received.
_TCP_INFO = struct.Struct("B43xI4xI")
_TCP_INFO_OPTION = 11
_ESTABLISHED = 1


class Socket(NamedTuple):
    descriptor: int
    name: str  # holds the inode, since a descriptor may be reused


def _name(descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return ""


def open_sockets() -> set[Socket]:
    with contextlib.suppress(OSError):
        files = (Socket(descriptor, _name(descriptor)) for descriptor in map(int, os.listdir("/proc/self/fd")))
        return {file for file in files if file.name.startswith("socket:")}
    return set()


def silences(sockets: set[Socket]) -> list[float]:
    """For each that is a live TCP connection, the seconds since it carried data."""
    # Not through socket.socket, which may change whether the descriptor blocks.
    getsockopt, found = ctypes.CDLL(None).getsockopt, []
    for descriptor, name in sockets:
        info, size = ctypes.create_string_buffer(_TCP_INFO.size), ctypes.c_uint(_TCP_INFO.size)
        failed = getsockopt(descriptor, socket.IPPROTO_TCP, _TCP_INFO_OPTION, info, ctypes.byref(size))
        state, since_sent, since_received = _TCP_INFO.unpack(info.raw)
        # A kernel that keeps no such times, as gVisor's, gives zeros.
        if not failed and state == _ESTABLISHED and (since_sent or since_received) and _name(descriptor) == name:
            found.append(min(since_sent, since_received) / 1000)
    return found
