"""The client's breakpoints: set once, sent to every member, and replayed for each that joins."""

import asyncio
import contextlib
import itertools
import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field

from ..wire.framing import Json
from ..wire.ranks import format_ranks, parse_ranks, split_rank_prefix
from ..wire.text import printable
from .client import Client, View
from .member import Member, Reply, await_members
from .peer import MALFORMED
from .sources import Sources

_PENDING = "No process has loaded this breakpoint yet."
_DIFFERS = "This file differs from the job's copy, so lines may not match."


@dataclass
class _Group:
    """What one request set: a file's breakpoints, those on functions, or those on exceptions."""

    command: str
    arguments: Json
    states: list[Json] = field(default_factory=list)  # of the breakpoints sent on, as the client knows them
    is_answered: bool = False


class Breakpoints:
    def __init__(self, client: Client, view: View, sources: Sources, members: Collection[Member]) -> None:
        self._client, self._view, self._sources, self._members = client, view, sources, members
        self._ids = itertools.count(1)
        self._groups: dict[tuple[str, str], _Group] = {}
        self._located: dict[tuple[str, str, bool], Json] = {}

    def lines_by_file_name(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for (command, path), group in self._groups.items():
            for point in group.arguments["breakpoints"] if command == "setBreakpoints" else ():
                lines.setdefault(posixpath.basename(path.replace("\\", "/")), []).append(point["line"])
        return lines

    def function_names(self) -> list[str]:
        group = self._groups.get(("setFunctionBreakpoints", ""))
        return [point["name"] for point in group.arguments["breakpoints"]] if group else []

    def replay(self, member: Member) -> None:
        for group in self._groups.values():
            self._send(member, group)

    async def in_file(self, arguments: Json) -> Json:
        path = self._sources.debuggee_path(arguments["source"])
        points = arguments.get("breakpoints") or [{"line": line} for line in arguments.get("lines") or ()]
        clues = arguments["debugjob"] if self._client.is_hub else self._sources.clues(path)
        self._located = {key: body for key, body in self._located.items() if key[0] != path}
        points = [{**point, "line": int(point["line"])} for point in points]
        return await self._set("setBreakpoints", path, {"source": {"path": path}, "debugjob": clues}, points)

    async def on_functions(self, arguments: Json) -> Json:
        points = [{**point, "name": str(point["name"])} for point in arguments["breakpoints"]]
        return await self._set("setFunctionBreakpoints", "", {"debugjob": arguments.get("debugjob", {})}, points)

    async def on_exceptions(self, arguments: Json) -> Json:
        await self._spread(_Group("setExceptionBreakpoints", {**arguments, "filters": list(arguments["filters"])}), "")
        return {}

    async def _set(self, command: str, path: str, arguments: Json, points: list[Json]) -> Json:
        # An outer hub's ids are kept, so that it understands our later news of them.
        ids = arguments["debugjob"]["ids"] if self._client.is_hub else [next(self._ids) for _ in points]
        group = _Group(command, {**arguments, "breakpoints": []})
        states = []
        for number, point in zip(ids, points, strict=True):
            state = {"id": number, "verified": False, "message": _PENDING, "reason": "pending"}
            states.append(state)
            if "line" in point:
                state["line"] = point["line"]
            try:
                group.arguments["breakpoints"].append(self._with_checked_condition(point))
                group.states.append(state)
            except ValueError as error:
                state.update(message=str(error), reason="failed")
        group.arguments["debugjob"] = {**arguments["debugjob"], "ids": [state["id"] for state in group.states]}
        await self._spread(group, path)
        group.is_answered = True
        return {"breakpoints": states}

    def _with_checked_condition(self, point: Json) -> Json:
        condition = point.get("condition") or ""
        ranks, _ = split_rank_prefix(condition)
        if ranks not in (None, "all"):
            parse_ranks(ranks or "")
        if self._view.ranks is None:
            return point
        return {**point, "condition": f"@{format_ranks(self._view.ranks)} {condition}"}

    async def _spread(self, group: _Group, path: str) -> None:
        self._groups[group.command, path] = group
        await await_members({member: self._send(member, group) for member in self._members})

    def _send(self, member: Member, group: _Group) -> asyncio.Future[Reply]:
        def record(reply: Reply) -> None:
            with contextlib.suppress(*MALFORMED):
                for state, answer in zip(group.states, reply.body.get("breakpoints", ()), strict=False):
                    self._update(group, state, answer)

        return member.ask(group.command, group.arguments, record)

    def _update(self, group: _Group, state: Json, answer: Json) -> None:
        """A breakpoint stands if it does anywhere: ranks may run different files."""
        if state["verified"] or answer.get("reason") == "pending":
            return
        before = dict(state)
        if answer["verified"]:
            state["verified"] = True
            del state["message"], state["reason"]
            if "line" in state and answer.get("line"):
                state["line"] = int(answer["line"])
            path = group.arguments.get("source", {}).get("path")
            if any(differs for client_path, _, differs in self._located if client_path == path):
                state["message"] = _DIFFERS
        else:
            state.update(message=printable(str(answer.get("message", ""))), reason="failed")
        if group.is_answered and state != before and group in self._groups.values():
            self._client.event("breakpoint", {"reason": "changed", "breakpoint": state})

    def changed_in_member(self, answer: Json) -> None:
        for group in self._groups.values():
            for state in group.states:
                if state["id"] == answer["id"]:
                    self._update(group, state, answer)

    def located(self, member: Member, body: Json) -> None:
        client_path, path, differs = key = str(body["clientPath"]), str(body["path"]), bool(body["differs"])
        if key in self._located or ("setBreakpoints", client_path) not in self._groups:
            return
        self._located[key] = body
        self._sources.learn(client_path, path)
        if self._client.is_hub:
            self._client.event("debugjob/located", body)
        elif differs:
            self._client.say(
                f"{client_path} differs from the {path} that {member.pod} runs, so its lines may not match"
            )
