"""Finds this process's copy of a file that the client names by its own path."""

from __future__ import annotations

import os
import sys

from ..wire.sources import Fingerprint, is_library, resemblance, suffixes

_UNKNOWN = 0.5  # the least resemblance at which a file of the same name is taken for an edited copy


class Locator:
    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        # Editors send every breakpoint of the workspace, which may hold several files named train.py.
        self._claims: dict[str, tuple[str, float]] = {}

    def locate(self, client_path: str, hints: list[str], wanted: Fingerprint | None) -> tuple[str, bool] | None:
        """The copy's path, and whether its text differs. `hints` come from the client's own path mappings."""
        named = [path for path in map(os.path.abspath, [*hints, client_path]) if os.path.isfile(path)]
        scores = {path: resemblance(path, wanted) if wanted else _UNKNOWN for path in named[:1] or _guess(client_path)}
        for path, score in sorted(scores.items(), key=lambda entry: -entry[1]):
            claimant, strength = self._claims.get(path, (client_path, 0.0))
            if named or (score >= _UNKNOWN and (claimant == client_path or score > strength)):
                self._claims[path] = (client_path, 1.0 if named else score)
                return path, (wanted is not None and score < 1) or self._is_newer_than_its_code(path)
        return None

    def _is_newer_than_its_code(self, path: str) -> bool:
        loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        return os.path.getmtime(path) > self._started_at and path in (os.path.abspath(file) for file in loaded if file)

    def release(self, path: str) -> None:
        self._claims.pop(path, None)


def _guess(client_path: str) -> list[str]:
    """Files that end as the client's does, those with the longest common tail first."""
    script = os.path.dirname(os.path.abspath(sys.argv[0])) if sys.argv and os.path.isfile(sys.argv[0]) else ""
    roots = [root for root in (os.getcwd(), script, os.environ.get("DEBUGJOB_FILES", ""), *sys.path) if root]
    return [
        os.path.abspath(os.path.join(root, tail))
        for tail in suffixes(client_path)
        for root in roots
        # By name alone, the user's queue.py would be taken for the standard library's.
        if ("/" in tail or is_library(client_path) or not is_library(root)) and os.path.isfile(os.path.join(root, tail))
    ]
