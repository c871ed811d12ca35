"""Keeps other users of the same machine off a loopback port, where Linux can tell who is calling."""

import os
import socket
import sys

_ESTABLISHED = "01"  # a socket that its owner has closed is listed as root's


def is_from_this_user(connection: socket.socket) -> bool:
    """Root is let in too: it needs no port to run code as us."""
    if sys.platform != "linux" or not hasattr(os, "getuid"):
        return True
    try:
        caller, own = (_as_listed(*address) for address in (connection.getpeername(), connection.getsockname()))
    except OSError:
        return False
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):  # Java calls from an IPv6 socket
        with open(table) as rows:
            for row in rows:
                _, local, remote, state, _, _, _, uid, *_ = row.split()
                if state == _ESTABLISHED and local.endswith(caller) and remote.endswith(own):
                    return int(uid) in (0, os.getuid())
    return False


def _as_listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
