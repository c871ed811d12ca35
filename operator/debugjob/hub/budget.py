"""Bounds what a port's callers can make it hold, since a sidecar has little memory."""

from collections.abc import Callable, Collection

from ..wire.framing import Json
from .peer import Peer

_MOST_CALLERS = 128
_MOST_HELD_BYTES = 28 * 2**20  # half read, or not yet sent
_MOST_REQUESTS = 1024
_MOST_REQUEST_BYTES = 4 * 2**20  # under way already, when another comes


class Budget:
    def __init__(self, peers: Collection[Peer], rank_of: Callable[[Peer], int], has_limits: bool) -> None:
        self._peers, self._rank_of, self._has_limits = peers, rank_of, has_limits
        self._requests: dict[int, int] = {}  # their sizes, by id
        self._request_bytes = 0
        self._counted: dict[Peer, int] = {}

    def enforce(self) -> None:
        while self._has_limits and len(self._peers) > _MOST_CALLERS:
            min(self._peers, key=self._rank_of).abort()
        while self._has_limits and sum(peer.held_bytes for peer in self._peers) > _MOST_HELD_BYTES:
            holders = [peer for peer in self._peers if peer.held_bytes]
            min(holders, key=lambda peer: (self._rank_of(peer), -peer.held_bytes)).abort()

    def begin_request(self, peer: Peer, request: Json) -> bool:
        size, self._counted[peer] = peer.received_bytes - self._counted.get(peer, 0), peer.received_bytes
        if self._has_limits and (len(self._requests) >= _MOST_REQUESTS or self._request_bytes > _MOST_REQUEST_BYTES):
            return False
        self._requests[id(request)] = size
        self._request_bytes += size
        return True

    def end_request(self, request: Json) -> None:
        self._request_bytes -= self._requests.pop(id(request))

    def forget(self, peer: Peer) -> None:
        self._counted.pop(peer, None)
