"""pdb's numbered breakpoints, over DAP's lists for each file."""

import itertools
import os
from dataclasses import dataclass

from ..hub.peer import Refusal
from ..wire.framing import Json
from .view import SessionView


@dataclass
class Breakpoint:
    number: int
    path: str | None  # None: on a function
    where: int | str
    condition: str = ""
    is_temporary: bool = False
    log_message: str = ""
    is_enabled: bool = True
    ignored_hits: int = 0
    state: Json | None = None

    @property
    def location(self) -> str:
        return f"{self.path}:{(self.state or {}).get('line', self.where)}" if self.path else f"{self.where}()"


class Breakpoints:
    def __init__(self, view: SessionView) -> None:
        self.by_number: dict[int, Breakpoint] = {}
        self._view = view
        self._numbers = itertools.count(1)

    def __getitem__(self, number: str) -> Breakpoint:
        if not number.isdecimal() or int(number) not in self.by_number:
            raise Refusal(f"there is no breakpoint {number}; list them with break")
        return self.by_number[int(number)]

    def parse_location(self, text: str) -> tuple[str | None, int | str]:
        path, _, line = text.strip().rpartition(":")
        if not line.isdecimal():
            if path or not all(part.isidentifier() for part in line.split(".")):
                raise Refusal(f"{text!r} is not a place; write FILE:LINE, LINE or FUNCTION")
            return None, line.rpartition(".")[2]
        if not path:
            return self._view.frame["source"]["path"], int(line)
        return os.path.abspath(path) if os.path.exists(path) else path, int(line)

    async def add(self, text: str, is_temporary: bool) -> Breakpoint:
        location, _, condition = text.partition(",")
        path, where = self.parse_location(location)
        return await self._keep(Breakpoint(next(self._numbers), path, where, condition.strip(), is_temporary))

    async def add_logpoint(self, text: str) -> Breakpoint:
        location, _, message = text.partition(" ")
        if not message.strip():
            raise Refusal("give a place and a message, as in: logpoint train.py:40 loss is {loss}")
        path, where = self.parse_location(location.removesuffix(","))
        return await self._keep(Breakpoint(next(self._numbers), path, where, log_message=message.strip()))

    async def _keep(self, point: Breakpoint) -> Breakpoint:
        self.by_number[point.number] = point
        await self.send(point.path)
        return point

    async def remove(self, point: Breakpoint) -> None:
        del self.by_number[point.number]
        await self.send(point.path)

    async def send(self, path: str | None) -> None:
        points = [point for point in self.by_number.values() if point.path == path and point.is_enabled]
        wanted = [
            {
                "line" if path else "name": point.where,
                **({"condition": point.condition} if point.condition else {}),
                **({"logMessage": point.log_message} if point.log_message else {}),
                **({"hitCondition": f"> {point.ignored_hits}"} if point.ignored_hits else {}),
            }
            for point in points
        ]
        if path:
            body = await self._view.ask("setBreakpoints", source={"path": path}, breakpoints=wanted)
        else:
            body = await self._view.ask("setFunctionBreakpoints", breakpoints=wanted)
        for point, state in zip(points, body["breakpoints"], strict=True):
            point.state = state

    async def clear_temporary_at(self, frame: Json) -> None:
        path, line = frame["source"]["path"], frame["line"]
        for point in list(self.by_number.values()):
            is_here = point.location == f"{path}:{line}" or point.where == frame["name"]
            if point.is_temporary and is_here:
                await self.remove(point)

    def describe(self, point: Breakpoint) -> str:
        if point.state:
            point.state = self._view.breakpoint_news.get(point.state["id"], point.state)
        notes = [
            f"if {point.condition}" if point.condition else "",
            f"logs {point.log_message}" if point.log_message else "",
            "once" if point.is_temporary else "",
            "" if point.is_enabled else "disabled",
            f"({message})" if (message := (point.state or {}).get("message")) else "",
        ]
        return " ".join([f"Breakpoint {point.number} at {point.location}", *filter(None, notes)])
