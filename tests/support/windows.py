"""Runs debugjob without what Windows lacks. The libraries that it uses are loaded first, as they are for Linux."""

import asyncio
import getpass  # noqa: F401
import os
import signal
import sys

import aiohttp  # noqa: F401
import kubernetes.aio.config  # noqa: F401
import prompt_toolkit  # noqa: F401


def refuse(*_):
    raise NotImplementedError


for name in ("fcntl", "resource", "pwd", "termios"):
    sys.modules[name] = None
for name in ("fork", "setsid", "getuid", "geteuid", "killpg", "pread", "fchmod", "mkfifo", "O_NOFOLLOW", "O_NONBLOCK"):
    delattr(os, name)
for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE"):
    delattr(signal, name)
asyncio.SelectorEventLoop.add_signal_handler = refuse

if __name__ == "__main__":
    from debugjob.cli.main import main

    main()
