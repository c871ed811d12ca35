"""Matching a source file on the client's machine with its copy in a pod."""

from __future__ import annotations

import hashlib
import os
import zlib
from typing import Any

Fingerprint = dict[str, Any]

_MAX_BYTES = 16 * 1024 * 1024
_SAMPLED_LINES = 64


def _read_lines(path: str) -> list[bytes] | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError:
        return None


def _digest(lines: list[bytes]) -> str:
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def _checksums(lines: list[bytes]) -> set[int]:
    return {zlib.crc32(line.strip()) for line in lines if line.strip()}


def fingerprint(path: str) -> Fingerprint | None:
    """Enough to recognise a copy of the file, even an edited one. Line endings and a byte-order mark do not count."""
    lines = _read_lines(path)
    return None if lines is None else {"digest": _digest(lines), "sample": sorted(_checksums(lines))[:_SAMPLED_LINES]}


def resemblance(path: str, wanted: Fingerprint) -> float:
    """1 for a true copy; otherwise a little less than the share of its lines that the file has."""
    lines = _read_lines(path) or []
    if _digest(lines) == wanted["digest"]:
        return 1.0
    return 0.99 * len(_checksums(lines).intersection(wanted["sample"])) / max(len(wanted["sample"]), 1)


def is_library(path: str) -> bool:
    return "-packages/" in path or "/lib/python" in path or "/lib64/python" in path or path.startswith("<")


def suffixes(path: str) -> list[str]:
    """The relative tails of a path, longest first. None leaves the directory that it is joined to."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]]


def common_roots(first: str, second: str) -> tuple[str, str]:
    """What is left of two paths without their common tail: /me/src/a.py and /app/a.py give /me/src and /app."""
    ours, theirs = first.replace("\\", "/").split("/"), second.split("/")
    while len(ours) > 1 and len(theirs) > 1 and ours[-1] == theirs[-1]:
        ours.pop()
        theirs.pop()
    return first[: len("/".join(ours))], "/".join(theirs)
