"""The sidecar's own log, for a report of a bug in DebugJob. Its agents turn it on, since they see the job's `env`."""

import logging

_root = logging.getLogger("debugjob")


def turn_on() -> None:
    if not _root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("debugjob: sidecar %(asctime)s %(message)s"))
        _root.addHandler(handler)
        _root.setLevel(logging.DEBUG)
