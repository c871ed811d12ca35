"""`debugjob --help`, beside starting Python."""

import os
import statistics
import subprocess
import sys

from .measuring import seconds, table

COMMANDS = {
    "python": [sys.executable, "-c", ""],
    "debugjob --help": [f"{os.path.dirname(sys.executable)}/debugjob", "-h"],
}


def median_milliseconds(command):
    return 1000 * statistics.median(seconds(lambda: subprocess.check_output(command)) for _ in range(30))


if __name__ == "__main__":
    table(["", "ms"], [[name, f"{median_milliseconds(command):.0f}"] for name, command in COMMANDS.items()])
