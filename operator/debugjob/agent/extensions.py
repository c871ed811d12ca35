"""Our additions to DAP inside the process: source files, conditions on the rank, and values to compare."""

from __future__ import annotations

import re
import tokenize
from typing import Any

from ..wire.ranks import parse_ranks, split_rank_prefix

Json = dict[str, Any]
_RANK = f"__import__('{__package__}.identity', fromlist=['_']).identity().rank"
_SUMMARIZE = f"__import__('{__package__}.summaries', fromlist=['_']).summarize"
_MAX_SOURCE_CHARACTERS = 4 * 1024 * 1024


def answer(command: str, arguments: Json) -> Json | None:
    """The body of the response to a request of our own; otherwise None, with `arguments` made fit for pydevd."""
    ours = arguments.pop("debugjob", {})
    if command == "source" and not arguments["sourceReference"]:
        with tokenize.open(arguments["source"]["path"]) as file:
            return {"content": file.read(_MAX_SOURCE_CHARACTERS)}
    if command in ("setBreakpoints", "setFunctionBreakpoints"):
        for point in arguments.get("breakpoints") or ():
            if point.get("condition"):
                point["condition"] = _knowing_the_rank(point["condition"])
    if command == "evaluate" and ours.get("summarize"):
        arguments["expression"] = f"{_SUMMARIZE}(({arguments['expression']}\n))"  # it may end in a comment
    return None


def _knowing_the_rank(condition: str) -> str:
    """`@0,2-5 CONDITION` holds on those ranks only, and `rank` means the rank unless the program defines it."""
    ranks, rest = split_rank_prefix(condition)
    if ranks is not None:
        on_rank = "True" if ranks == "all" else f"{_RANK} in {set(parse_ranks(ranks))}"
        return f"{on_rank} and ({_knowing_the_rank(rest)})" if rest else on_rank
    if re.search(r"(?<![\w.])rank\b(?!\s*\()", condition):
        return f"eval({condition.strip()!r}, {{'rank': {_RANK}, **globals(), **locals()}})"
    return condition
