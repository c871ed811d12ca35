"""A debug port: it accepts every connection, and lets one client at a time into the session."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping

from ..tasks import Tasks
from ..wire.environment import PROTOCOL
from ..wire.framing import Json
from .client import Client, Response, View
from .guard import is_from_this_user
from .peer import MALFORMED, Peer, Refusal
from .session import Debuggees, Handler, Session

LEASE_SECONDS = 60.0
_CAPABILITIES: Json = {
    **dict.fromkeys(
        (
            *("supportsConfigurationDoneRequest", "supportsConditionalBreakpoints", "supportsFunctionBreakpoints"),
            *("supportsHitConditionalBreakpoints", "supportsLogPoints", "supportsEvaluateForHovers"),
            *("supportsSetVariable", "supportsSetExpression", "supportsCompletionsRequest", "supportsClipboardContext"),
            *("supportsExceptionInfoRequest", "supportsExceptionOptions", "supportsGotoTargetsRequest"),
            *("supportsDelayedStackTraceLoading", "supportsValueFormattingOptions"),
            *("supportsSingleThreadExecutionRequests", "supportTerminateDebuggee"),
        ),
        True,
    ),
    "exceptionBreakpointFilters": [
        {"filter": "raised", "label": "Raised Exceptions", "default": False},
        {"filter": "uncaught", "label": "Uncaught Exceptions", "default": True},
        {"filter": "userUnhandled", "label": "User Uncaught Exceptions", "default": False},
    ],
}


class Port:
    def __init__(
        self, name: str, view: View, debuggees: Debuggees, services: Mapping[str, Handler] | None = None
    ) -> None:
        """`services` answer requests that need no session."""
        self.session: Session | None = None
        self.on_session_end: Callable[[], None] = lambda: None
        self._name, self._view, self._debuggees = name, view, debuggees
        self._services = services or {}
        self._peers: set[Peer] = set()
        self._tasks = Tasks()
        self._changing = asyncio.Lock()  # held while a session opens or closes
        self._expiry: asyncio.TimerHandle | None = None

    async def listen(self, port: int, this_user_only: bool) -> asyncio.Server:
        protocol = functools.partial(_Caller, self, this_user_only)
        return await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", port)

    def serve(self, peer: Peer) -> None:
        self._peers.add(peer)
        peer.on_message = lambda message: self._receive(peer, message)
        peer.on_close = lambda: self._lost(peer)

    async def shut_down(self, farewell: str | None = None, exit_code: int | None = None) -> None:
        if self.session:
            await self._dismiss(self.session, farewell, exit_code)
        peers = list(self._peers)
        for peer in peers:
            peer.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(peer.closed.wait() for peer in peers)), 0.3)

    def _receive(self, peer: Peer, message: Json) -> None:
        if message.get("type") == "request" and type(message.get("seq")) is int and type(message.get("command")) is str:
            self._tasks.spawn(self._answer(peer, message))

    async def _answer(self, peer: Peer, request: Json) -> None:
        try:
            outcome = await self._handler(peer, request["command"])(request.get("arguments") or {})
        except Refusal as refusal:
            peer.refuse(request, str(refusal))
        except MALFORMED as error:
            peer.refuse(request, f"cannot carry out {request['command']} as given: {type(error).__name__}: {error}")
        else:
            peer.respond(request, outcome.body if isinstance(outcome, Response) else outcome)
            if isinstance(outcome, Response):
                outcome.afterwards()

    def _handler(self, peer: Peer, command: str) -> Handler:
        own: dict[str, Handler] = {
            "initialize": self._initialize,
            "attach": functools.partial(self._attach, peer),
            "launch": functools.partial(self._attach, peer),
            "disconnect": functools.partial(self._disconnect, peer),
            **self._services,
        }
        if command in own:
            return own[command]
        if self.session is None or self.session.client.peer is not peer:
            raise Refusal(f"{command} needs a session: send attach first")
        if command == "terminate":
            return self._terminate
        if command not in self.session.handlers:
            raise Refusal(f"{command} is not supported")
        return self.session.handlers[command]

    async def _initialize(self, arguments: Json) -> Json:
        return _CAPABILITIES

    async def _attach(self, peer: Peer, arguments: Json) -> Json | Response:
        client, ours = Client(peer, arguments), arguments.get("debugjob", {})
        if ours.get("protocol", PROTOCOL) != PROTOCOL:
            raise Refusal(version_mismatch(self._name, ours["protocol"]))
        if taken := self.session:
            if client.is_hub and client.lease == taken.client.lease:
                return self._resume(taken, peer)
            if not client.is_forcing:
                state = "is attached" if taken.client.peer.is_open else "lost its connection less than a minute ago"
                raise Refusal(f"{self._name} is taken: another debugger {state}. Evict it with debugjob attach --force")
        # No await comes before this, since a hub's next requests are already on their way.
        evicted, session = self.session, Session(client, self._view, self._debuggees)
        self.session = session
        if evicted:
            await self._dismiss(evicted, "another debugger has taken over")
        try:
            async with self._changing:
                if not session.is_closed:
                    await self._debuggees.open(session)
        except Refusal:
            await self._close(session, was_refused=True)
            raise
        body = {"debugjob": {"threads": session.snapshot()}} if client.is_hub else {}
        return Response(body, lambda: peer.event("initialized", {}))

    def _resume(self, session: Session, peer: Peer) -> Json:
        old, session.client.peer = session.client.peer, peer
        old.close()
        if self._expiry:
            self._expiry.cancel()
        return {"debugjob": {"threads": session.snapshot()}}

    async def _terminate(self, arguments: Json) -> Json:
        await self._debuggees.end()
        return {}

    async def _disconnect(self, peer: Peer, arguments: Json) -> Response:
        session = self.session
        if session and session.client.peer is peer:
            if arguments.get("terminateDebuggee"):
                await self._debuggees.end()
            await self._close(session)
        return Response({}, lambda: self._see_off(peer))

    def _see_off(self, peer: Peer) -> None:
        peer.event("terminated", {})
        peer.close()

    def _lost(self, peer: Peer) -> None:
        self._peers.discard(peer)
        session = self.session
        if session and session.client.peer is peer:
            delay = LEASE_SECONDS if session.client.is_hub else 0
            self._expiry = asyncio.get_running_loop().call_later(delay, lambda: self._tasks.spawn(self._close(session)))

    async def _dismiss(self, session: Session, farewell: str | None, exit_code: int | None = None) -> None:
        session.output.flush()
        if farewell:
            session.client.say(farewell)
        if exit_code is not None:
            session.client.event("exited", {"exitCode": exit_code})
        session.client.event("terminated", {"debugjob": {"evicted": self.session is not session}})
        session.client.peer.close()
        await self._close(session)

    async def _close(self, session: Session, was_refused: bool = False) -> None:
        if self.session is session:
            self.session = None
        if not session.is_closed:
            session.close()
            async with self._changing:
                await self._debuggees.close()
            if not was_refused:
                self.on_session_end()


def version_mismatch(name: str, theirs: object) -> str:
    return (
        f"{name} speaks version {PROTOCOL} of DebugJob's protocol and this client version {theirs}; "
        "install the debugjob release that started the job, or start the job again"
    )


class _Caller(Peer):
    def __init__(self, port: Port, this_user_only: bool) -> None:
        super().__init__()
        self._port, self._this_user_only = port, this_user_only

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._this_user_only and not is_from_this_user(transport.get_extra_info("socket")):
            self.event("output", {"category": "important", "output": "debugjob: this port belongs to another user\n"})
            self.close()
        else:
            self._port.serve(self)
