"""`@all EXPR` and `@0,2-5 EXPR`: one expression on many ranks, with equal answers grouped."""

import asyncio
import json
from collections import defaultdict
from dataclasses import dataclass, field

from ..wire.framing import Json
from ..wire.ranks import format_ranks, name_ranks, parse_ranks
from .handles import Handle
from .inspection import Inspection
from .member import Reply, collect
from .peer import MALFORMED, Refusal
from .threads import Thread, Threads

_QUIET_SECONDS = 3.0
_LONGEST_SECONDS = 60.0


@dataclass(frozen=True)
class Answer:
    """As agent/summaries.py describes a value."""

    text: str
    digest: str = ""
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)  # each tensor's digest and text, by name


async def evaluate_on_ranks(
    threads: Threads, inspection: Inspection, ranks: str, expression: str, selected: Handle | None
) -> str:
    if not expression:
        raise Refusal(f"give an expression after @{ranks}, as in: @{ranks} loss.item()")
    try:
        wanted = None if ranks == "all" else parse_ranks(ranks)
    except ValueError as error:
        raise Refusal(str(error)) from None
    frames = {rank: f for rank, f in _frames_by_rank(threads, selected).items() if wanted is None or rank in wanted}
    if not frames:
        raise Refusal("none of those ranks is stopped; pause the job or wait for a breakpoint")

    try:
        compile(f"({expression}\n)", "<console>", "eval", dont_inherit=True)
        # The clipboard context leaves a long result whole.
        request: Json = {"context": "clipboard", "format": {"rawString": True}, "debugjob": {"summarize": True}}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        request = {"context": "repl"}  # a statement, or an error for the ranks to report
    asked: dict[int, asyncio.Future[Reply]] = {
        rank: asyncio.ensure_future(
            inspection.ask(frame, "evaluate", {**request, "expression": expression, "frameId": frame.remote_id})
        )
        for rank, frame in frames.items()
    }
    replies = await collect(asked, _QUIET_SECONDS, _LONGEST_SECONDS)
    lines = describe({rank: _read(reply, "debugjob" in request) for rank, reply in replies.items()})
    if silent := asked.keys() - replies.keys():
        lines.append(f"{format_ranks(silent)}: (no answer yet)")
    if absent := (wanted or {thread.rank for thread in threads if thread.is_listed}) - asked.keys():
        lines.append(f"{format_ranks(absent)}: (not stopped)")
    return "\n".join(lines)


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


def _read(reply: Reply, is_summary: bool) -> Answer:
    if reply.error is not None:
        return Answer(reply.error.strip().rpartition("\n")[2])
    try:
        if not is_summary:
            return Answer(str(reply.body["result"]) or "done")
        if not reply.body["result"].startswith("{"):  # outside the console, pydevd gives an error as the result
            return Answer(reply.body["result"].strip().rpartition("\n")[2])
        summary = json.loads(reply.body["result"])
        parts = {str(name): (str(digest), str(text)) for name, digest, text in summary.get("parts", ())}
        return Answer(str(summary["text"]), str(summary["digest"]), parts)
    except MALFORMED:
        return Answer("(an answer that cannot be read)")


def describe(answers: dict[int, Answer]) -> list[str]:
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank in sorted(answers):
        groups[answers[rank].text, answers[rank].digest].append(rank)
    ordered = sorted(groups.values(), key=lambda ranks: -len(ranks))
    lines = []
    for ranks in ordered:
        answer = answers[ranks[0]]
        note = _difference(answer, answers[ordered[0][0]], ordered[0]) if ranks is not ordered[0] else ""
        lines.append(f"{format_ranks(ranks)}: {answer.text}{note}")
    return lines


def _difference(answer: Answer, usual: Answer, usual_ranks: list[int]) -> str:
    if answer.parts and usual.parts:
        names = [name for name in {**usual.parts, **answer.parts} if answer.parts.get(name) != usual.parts.get(name)]
        if names:
            ours, theirs = (side.parts.get(names[0], ("", "missing"))[1] for side in (answer, usual))
            return f"; {len(names)} differ from {name_ranks(usual_ranks)}, first {names[0]}: {ours} against {theirs}"
    return f" (not equal to {name_ranks(usual_ranks)})" if answer.text == usual.text else ""
