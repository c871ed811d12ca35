"""The lines around a place in the user's code, so that a verdict can show it wherever it is read."""

from __future__ import annotations

import linecache
from collections.abc import Iterable

from ...wire.records import Excerpt, Frame, to_wire
from .. import process

_AROUND = 2
_LONGEST_LINE = 200
_MOST_OF_A_LOOK = 4

_told: set[Frame] = set()


def _around(place: Frame) -> Excerpt:
    first = max(place.line - _AROUND, 1)
    lines = linecache.getlines(place.file)[first - 1 : place.line + _AROUND]
    return Excerpt(place.file, place.line, first, tuple(line.rstrip().expandtabs(4)[:_LONGEST_LINE] for line in lines))


def of(places: Iterable[Frame | None]) -> tuple[Excerpt, ...]:
    distinct = list(dict.fromkeys(place for place in places if place and place.source))
    return tuple(map(_around, distinct[:_MOST_OF_A_LOOK]))


def tell(place: Frame | None) -> Frame | None:
    """To the sidecar, for a place that may be blamed after the process has ended."""
    if place and place.source and place not in _told:
        _told.add(place)
        process.current.link.send("excerpt", excerpt=to_wire(_around(place)))
    return place
