"""One expression on many ranks at once. A collective in it starts only when its whole group has come to it.

agent/engine/evaluations.py has the other side of the conversation.
"""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from ..wire.framing import Json
from ..wire.ranks import name_ranks, parse_ranks
from .handles import Handle
from .inspection import Inspection
from .member import Reply
from .peer import MALFORMED, Refusal
from .threads import Thread, Threads


@dataclass(frozen=True)
class _Call:
    """A collective that a rank's expression is about to start."""

    name: str
    call: str
    group: str
    ranks: frozenset[int]
    count: int | None
    is_idle: bool  # none of the program's own is under way

    @classmethod
    def in_reply(cls, reply: Reply) -> "_Call | None":
        try:
            call = reply.body["debugjob"]["collective"]
            ranks = frozenset(map(int, call["ranks"]))
            count = None if call["count"] is None else int(call["count"])
            return cls(str(call["name"]), str(call["call"]), str(call["group"]), ranks, count, bool(call["isIdle"]))
        except MALFORMED:
            return None


def stopped_frames(threads: Threads, ranks: str, selected: Handle | None) -> tuple[dict[int, Handle], set[int]]:
    """The frame to use on each of `ranks`, which is `all` or as in 0,2-5; and those that are not stopped."""
    try:
        wanted = None if ranks == "all" else set(parse_ranks(ranks))
    except ValueError as error:
        raise Refusal(str(error)) from None
    frames = {rank: f for rank, f in _frames_by_rank(threads, selected).items() if wanted is None or rank in wanted}
    if not frames:
        raise Refusal("none of those ranks is stopped; pause the job or wait for a breakpoint")
    return frames, (wanted or {thread.rank for thread in threads if thread.is_listed}) - frames.keys()


def _frames_by_rank(threads: Threads, selected: Handle | None) -> dict[int, Handle]:
    """Each stopped rank's frame of the function that is selected, or else its top frame."""
    chosen: Json = {}
    if selected and selected.stop:
        chosen = next((frame for frame in selected.stop.stack if frame["id"] == selected.remote_id), {})

    def matching(thread: Thread) -> Json | None:
        stack = threads.stopped[thread].stack if chosen else ()
        return next((f for f in stack if (f["name"], f["source"]) == (chosen["name"], chosen["source"])), None)

    frames: dict[int, Handle] = {selected.thread.rank: selected} if selected and selected.thread else {}
    for thread in sorted(threads.stopped, key=lambda thread: (matching(thread) is None, thread.order)):
        stop = threads.stopped[thread]
        if stop.stack and thread.rank not in frames:
            frames[thread.rank] = Handle(thread.member, thread, stop, (matching(thread) or stop.stack[0])["id"])
    return frames


class Evaluation:
    def __init__(self, inspection: Inspection, frames: dict[int, Handle], arguments: Json) -> None:
        self.replies: dict[int, Reply] = {}  # the last words, as they come
        self._inspection, self._frames, self._arguments = inspection, frames, arguments
        self._name = secrets.token_hex(8)
        self._asked: dict[asyncio.Task[Reply], int] = {}
        self._waiting: dict[int, _Call] = {}

    @property
    def unfinished(self) -> set[int]:
        return self._frames.keys() - self.replies.keys()

    def _ask(self, rank: int, arguments: Json, ours: Json) -> None:
        frame = self._frames[rank]
        request = {**arguments, "frameId": frame.remote_id, "debugjob": {**ours, "together": self._name}}
        self._asked[asyncio.create_task(self._inspection.ask(frame, "evaluate", request))] = rank

    async def run(self) -> None:
        for rank in self._frames:
            self._ask(rank, self._arguments, self._arguments["debugjob"])
        while self._asked:
            done, _ = await asyncio.wait(self._asked, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                rank, reply = self._asked.pop(task), task.result()
                if call := _Call.in_reply(reply):
                    self._waiting[rank] = call
                else:
                    self.replies[rank] = reply
            self._decide()

    def _decide(self) -> None:
        for call in set(self._waiting.values()):
            present = {rank: own for rank, own in self._waiting.items() if own.group == call.group}
            if absent := {rank for rank in call.ranks if rank not in self._frames or rank in self.replies}:
                why = "not asked or not stopped" if absent - self._frames.keys() else "not making that call"
                self._tell(present, f"{call.name} needs all of {name_ranks(call.ranks)}; {name_ranks(absent)}: {why}")
            elif call.ranks <= present.keys():
                self._tell(present, _objection(present.values()))
        if not self._asked:
            self._tell(list(self._waiting), "the ranks wait for each other in different groups")

    def _tell(self, ranks: Collection[int], objection: str | None) -> None:
        if objection is None and any(self._frames[rank].is_stale for rank in ranks):
            objection = "a rank has moved on"
        for rank in ranks:
            del self._waiting[rank]
            self._ask(rank, {"expression": "", "context": "repl"}, {"verdict": objection})


def _objection(calls: Collection[_Call]) -> str | None:
    if len(different := sorted({call.call for call in calls})) > 1:
        return f"the ranks would make different calls: {different[0]} and {different[1]}"
    counts = {call.count for call in calls}
    if (len(counts) > 1 or None in counts) and not all(call.is_idle for call in calls):
        return "it could pair with a collective of the program's that some ranks have begun; step them to one line"
    return None
