"""The party that a session serves, and what it asked for when it attached."""

from collections.abc import Callable
from dataclasses import dataclass

from ..wire.framing import Json
from ..wire.text import printable
from .peer import Peer

_FLAGS = {"RedirectOutput": "redirectOutput", "ShowReturnValue": "showReturnValue", "DebugStdLib": "debugStdLib"}


@dataclass(frozen=True)
class View:
    """What differs between the places where a hub runs."""

    whole_job: bool = False  # list one thread for each process, and prefix output with the rank
    shares_files: bool = False  # the debuggees see the client's file system
    workspace: str | None = None  # set when this hub sees the client's file system
    ranks: frozenset[int] | None = None  # set when the pods hold other ranks too


class Client:
    def __init__(self, peer: Peer, arguments: Json) -> None:
        self.peer = peer
        # VS Code's extension sends some of its settings as these flags.
        flags = arguments.get("debugOptions") or ()
        self.arguments = {**{key: True for flag, key in _FLAGS.items() if flag in flags}, **arguments}
        self.lease: str | None = arguments.get("debugjob", {}).get("lease")
        self.is_hub = self.lease is not None
        self.is_forcing = bool(arguments.get("force") or arguments.get("debugjob", {}).get("force"))
        self.moves_together = arguments.get("together", True) is not False

    def event(self, name: str, body: Json) -> None:
        self.peer.event(name, body)

    def say(self, text: str) -> None:
        self.event("output", {"category": "console", "output": f"debugjob: {printable(text)}\n"})


@dataclass(frozen=True)
class Response:
    """For a handler with events to send that must follow its response."""

    body: Json
    afterwards: Callable[[], None]
