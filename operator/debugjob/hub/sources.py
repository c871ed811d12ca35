"""Turns the debuggees' paths into the client's, and serves files that the client lacks."""

import os
import posixpath

from ..wire.framing import Json
from ..wire.sources import common_roots, fingerprint, is_library, suffixes
from ..wire.text import printable
from .client import Client, View
from .member import Member
from .peer import Refusal
from .threads import Thread, Threads


class Sources:
    def __init__(self, client: Client, view: View, threads: Threads) -> None:
        self._client, self._view, self._threads = client, view, threads
        given = client.arguments.get("pathMappings") or ()
        self._mappings = [(str(pair["localRoot"]).rstrip("/\\"), str(pair["remoteRoot"])) for pair in given]
        self._asked: set[str] = set()  # the client's files that have had breakpoints
        self._named_by_pods: set[str] = set()  # shown from a pod, so no offer of a local file by that name
        self._files: dict[str, str] = {}  # the client's path, by the debuggee's
        self._roots: dict[str, str] = {}
        self._references: dict[tuple[str, Member | None, int], int] = {}
        self._referred: list[tuple[str, Member, int]] = []

    def clues(self, client_path: str) -> Json:
        """What helps a process find its copy of the client's file."""
        if client_path in self._named_by_pods and client_path not in self._asked:
            return {"hints": [], "fingerprint": None}
        self._asked.add(client_path)
        hints = [
            posixpath.join(remote, tail)
            for local, remote in self._mappings
            if (tail := _below(client_path.replace("\\", "/"), local.replace("\\", "/")))
        ]
        return {"hints": hints, "fingerprint": fingerprint(client_path) if self._view.workspace else None}

    def typed_path(self, text: str) -> str:
        """The client's path for a file that the user named in the console."""
        in_workspace = os.path.join(self._view.workspace or "", text)
        if self._view.workspace and os.path.isfile(in_workspace):
            return os.path.normpath(in_workspace)
        return next((path for path in sorted(self._asked) if text in suffixes(path)), text)

    def learn(self, client_path: str, path: str) -> None:
        if client_path in self._asked:
            self._files[path] = client_path
            ours, theirs = common_roots(client_path, path)
            self._roots[theirs] = ours

    def present(self, thread: Thread, source: Json) -> Json:
        path, remote_reference = source["path"], source["sourceReference"]
        if self._client.is_hub:
            own_path: str | None = None if remote_reference else path
        else:
            own_path = None if remote_reference else self._client_path(path, thread.cwd)
        reference = 0 if own_path is not None else self._reference(path, thread.member, remote_reference)
        shown = printable(own_path or path)
        if reference and self._view.workspace:
            self._named_by_pods.update((path, shown))
        return {"name": posixpath.basename(shown.replace("\\", "/")), "path": shown, "sourceReference": reference}

    def _client_path(self, path: str, cwd: str) -> str | None:
        if path in self._files:
            return self._files[path]
        if printable(path) != path:  # it would be shown, and then opened, as another path
            return None
        roots = [(posixpath.normpath(posixpath.join(cwd, remote)), local) for local, remote in self._mappings]
        if self._view.shares_files:
            roots.append(("", ""))
        mapped = _under_roots(path, roots)
        if self._view.workspace is None:  # there is no telling what the client has
            return next(iter(mapped + self._guesses(path)), None)
        return next(filter(os.path.isfile, mapped + self._guesses(path)), None)

    def _guesses(self, path: str) -> list[str]:
        """A pod chooses both the path and the roots that we learn, so it gets only the workspace's Python files."""
        if is_library(path):
            return []
        learned = _under_roots(path, sorted(self._roots.items(), key=lambda pair: -len(pair[0])))
        workspace = self._view.workspace
        if workspace is None:
            return learned
        guesses = learned + [os.path.join(workspace, tail) for tail in suffixes(path)]
        return [guess for guess in guesses if guess.endswith(".py") and _below(guess, workspace)]

    def _reference(self, path: str, member: Member, remote_reference: int) -> int:
        """One for a file on all ranks, so that the editor opens it once."""
        key = (path, member if remote_reference else None, remote_reference)
        if key not in self._references:
            self._referred.append((path, member, remote_reference))
            self._references[key] = len(self._referred)
        self._referred[self._references[key] - 1] = (path, member, remote_reference)
        return self._references[key]

    def debuggee_path(self, source: Json) -> str:
        number = source.get("sourceReference") or 0
        return self._referred[number - 1][0] if 0 < number <= len(self._referred) else str(source["path"])

    async def source(self, arguments: Json) -> Json:
        number = arguments.get("sourceReference") or arguments.get("source", {}).get("sourceReference") or 0
        if 0 < number <= len(self._referred):
            path, member, remote_reference = self._referred[number - 1]
            members = [member]
        else:
            path, members, remote_reference = arguments["source"]["path"], [], 0
        if not remote_reference:
            members += [thread.member for thread in (*self._threads.stopped, *self._threads)]
        member_or_none = next((member for member in members if member.is_connected), None)
        if member_or_none is None:
            raise Refusal(f"no running process can show {path}")
        reply = await member_or_none.ask("source", {"source": {"path": path}, "sourceReference": remote_reference})
        return {"content": str(reply.checked()["content"])}


def _under_roots(path: str, roots: list[tuple[str, str]]) -> list[str]:
    """`roots` pairs the debuggee's directories with the client's."""
    return [_join(local, tail) for remote, local in roots if (tail := _below(path, remote))]


def _below(path: str, root: str) -> str | None:
    root = root.rstrip("/") + "/"
    tail = path[len(root) :]
    # Windows editors vary the case of the drive letter.
    is_below = path[:1].lower() == root[:1].lower() and path[1:].startswith(root[1:])
    return tail if is_below and ".." not in tail.split("/") else None


def _join(root: str, tail: str) -> str:
    return f"{root}/{tail}".replace("/", "\\") if "\\" in root else f"{root}/{tail}"
