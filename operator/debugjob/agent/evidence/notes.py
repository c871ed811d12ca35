"""Notes for after the rank has ended; see wire/exits.py."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import sys
import threading
import time
import traceback
from types import FrameType

from ...wire import environment
from ...wire.records import Frame, Note, Rank, to_wire
from .. import process
from ..counts import counts
from ..identity import identity
from ..support import AGENT_DIR
from . import excerpts, frames, structure, waits
from .structure import Spot

_MOST_KEPT = 8
_MOST_THREAD_ERRORS = 3  # a termination message has 4 KB
_LONGEST_TEXT = 160
_PASSED_ON = re.compile(r"Original Traceback|^On WorkerInfo\(id=(\d+)", re.MULTILINE)  # from a loader's worker or RPC
_PRINTED_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in')
_PRINTED_ERROR = re.compile(r"^([A-Za-z_][\w.]*)(?:: .*)?$", re.MULTILINE)


def write(note: Note) -> None:
    agent, line = process.current, json.dumps(to_wire(note))
    agent.notes = [*agent.notes[1 - _MOST_KEPT :], line]
    with contextlib.suppress(OSError), open(agent.settings[environment.EXIT_NOTES], "a") as notes:
        notes.write(f"\n{line}\n")


def blank() -> Note:
    try:
        return Note(time.time(), Rank(identity().rank), steps=counts.steps)
    except (ValueError, RuntimeError):
        return Note(time.time(), steps=counts.steps)


def _place(file: str, line: int) -> Frame:
    place = frames.record_of(file, line)
    excerpts.tell(place)
    return dataclasses.replace(place, source=place.source[:120])


def _located(note: Note, stack: list[tuple[FrameType, int]]) -> Note:
    spots = [Spot(frame, line) for frame, line in stack if not frame.f_code.co_filename.startswith(AGENT_DIR)]
    own = [spot for spot in spots if frames.is_users(spot.frame)]
    if not spots:
        return note
    last = (own or spots)[-1]
    note = dataclasses.replace(note, place=_place(last.file, last.line))
    if not own or "torch.distributed" not in sys.modules:
        return note
    wait = waits.classify([frame for frame, _ in stack], last.line)
    return dataclasses.replace(note, wait=wait, guard=structure.guard_of(own))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def about(error: BaseException) -> Note:
    note = _located(blank(), list(traceback.walk_tb(error.__traceback__)))
    kind, message = type(error).__name__, _message(error)
    text = f"{kind}: {message}" if message else kind
    if passed_on := _PASSED_ON.search(message):
        inner = message[passed_on.end() :]
        own = [found for found in _PRINTED_FRAME.finditer(inner) if frames.is_users_file(found[1])]
        if own and (printed := _PRINTED_ERROR.search(inner, own[-1].end())):
            kind, text = printed[1].rpartition(".")[2], printed[0]
            raised_on = Rank(int(passed_on[1])) if passed_on[1] else None
            note = dataclasses.replace(note, place=_place(own[-1][1], int(own[-1][2])), raised_on=raised_on)
    text = " ".join(text.split())[:_LONGEST_TEXT]
    if note.place:
        text += f" ({os.path.basename(note.place.file)}:{note.place.line})"
    return dataclasses.replace(note, error=text, error_type=kind, lost_peer=False)


def write_thread_error(error: BaseException, thread: str) -> None:
    if sum('"threadError"' in line for line in process.current.notes) < _MOST_THREAD_ERRORS:
        note = about(error)
        write(dataclasses.replace(note, error=None, lost_peer=None, thread_error=note.error, thread=thread[:60]))


def write_timeout(message: str) -> None:
    """From another thread than the one that waits, which is about to end the process."""
    stack = frames.frames_by_thread().get(threading.main_thread().ident or 0, [])
    note = _located(blank(), [(frame, frame.f_lineno or 0) for frame in stack])
    write(dataclasses.replace(note, error=message, lost_peer=False, timed_out=True))
