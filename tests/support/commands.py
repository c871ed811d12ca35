"""Runs real commands, and waits on what they print."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE = float(os.environ.get("DEBUGJOB_TEST_PATIENCE", 90))
DEBUGJOB = [sys.executable, "-m", "debugjob"]
ON_WINDOWS = [sys.executable, "-P", str(ROOT / "tests/support/windows.py")]  # simulated


def wait_until(condition, what="a condition", seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what() if callable(what) else what}")
        time.sleep(0.03)
    return result


def free_port(count=1):
    """The first of `count` free ports in a row, below those that the system hands out."""
    for first in range(20000 + os.getpid() % 100 * 100, 32000, count):
        try:
            for port in range(first, first + count):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        if first not in _handed_out:
            _handed_out.update(range(first - count, first + count))
            return first
    raise OSError("no free ports")


_handed_out = set()


def line_of(path, marker):
    (number,) = (n for n, line in enumerate(Path(path).read_text().splitlines(), 1) if line.endswith(f"# {marker}"))
    return number


def debugjob(*arguments, code=0, program=DEBUGJOB, **options):
    result = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == code, result.stdout + result.stderr
    assert not re.search(r"^Traceback", result.stderr, re.MULTILINE), result.stderr
    return result


class Running:
    """A command in the background."""

    is_quiet = False

    def __init__(self, command, **options):
        self.output = ""
        self.process = subprocess.Popen(
            list(map(str, command)),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options},
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line.decode(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        for number in (signal.SIGINT, signal.SIGINT, signal.SIGKILL):
            self.process.send_signal(number)
            try:
                self.process.wait(3)
            except subprocess.TimeoutExpired:
                continue
        if error or not self.is_quiet:
            print(self.output[-6000:])

    def expect(self, pattern, count=1):
        """The matches, once there are `count` of them."""

        def found():
            is_over = not self._reader.is_alive()
            matches = re.findall(pattern, self.output, re.MULTILINE)
            assert len(matches) >= count or not is_over, f"it ended without {pattern!r}:\n{self.output[-4000:]}"
            return matches if len(matches) >= count else None

        return wait_until(found, lambda: f"{pattern!r} in:\n{self.output[-4000:]}")

    def finish(self, seconds=PATIENCE):
        code = self.process.wait(seconds)
        self._reader.join(5)
        return code
