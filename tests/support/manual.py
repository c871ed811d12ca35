"""Follows a page of the manual as a reader would: runs its `console` blocks, and applies its `diff` blocks."""

import contextlib
import os
import re
import shlex
import subprocess

from .commands import DEBUGJOB, Running

_BLOCK = re.compile(r"^```(console|diff)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_PROMPT = re.compile(r"^\((?:running|rank \d+)\) (.*)\n", re.MULTILINE)
_STAYS = re.compile(r"(step 10: loss \S+|token=\.\.\.|waiting for a debugger.*)\n$")


def _pattern(shown):
    """`...` is any lines where it stands alone, and otherwise any text."""
    lines = [".*".join(map(re.escape, line.split("..."))) + "\n" for line in shown.splitlines()]
    return "^" + "".join(r"(?:.*\n)*?" if line == ".*\n" else line for line in lines)


def _apply(diff, source):
    before, after = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != sign) for sign in "+-")
    assert source.read_text().count(before) == 1
    source.write_text(source.read_text().replace(before, after))


def follow(page, source):
    """Returns how many commands ran. One that is shown as still running is ended before the next edit."""
    count, environment = 0, {**os.environ, "BROWSER": "true"}
    with contextlib.ExitStack() as terminals:
        for kind, text in _BLOCK.findall(page.read_text()):
            if kind == "diff":
                terminals.close()
                _apply(text, source)
                continue
            for command, shown in re.findall(r"^\$ debugjob (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                words = [*DEBUGJOB, *shlex.split(command)]
                running = Running(words, cwd=source.parent, env=environment, stdin=subprocess.PIPE)
                terminals.enter_context(running)
                with running.process.stdin as keys:
                    keys.write("".join(f"{typed}\n" for typed in _PROMPT.findall(shown)).encode())
                running.expect(_pattern(_PROMPT.sub("", shown)))
                if not _STAYS.search(shown):
                    running.finish()
                count += 1
    return count
