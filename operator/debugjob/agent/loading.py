"""Imports our own copy of debugpy, leaving the process as it was otherwise."""

from __future__ import annotations

import os
import sys
from importlib.util import module_from_spec

from .imports import package_spec

_loaded = False


def load_debugpy(directory: str) -> None:
    global _loaded
    if _loaded:
        return
    if "pydevd" in sys.modules:
        raise RuntimeError("the program has loaded a debugger of its own; remove its debugpy or pydevd calls")
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    for name in [name for name in sys.modules if name.partition(".")[0] == "debugpy"]:
        del sys.modules[name]  # imported but unused, and perhaps another version
    spec = package_spec("debugpy", directory)
    if spec is None or spec.loader is None:
        raise RuntimeError(f"there is no debugpy in {directory}")
    breakpoint_hooks = sys.breakpointhook, sys.__breakpointhook__
    try:
        sys.modules["debugpy"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["debugpy"])
        __import__("debugpy.server")
        __import__(f"{__package__}.engine")
    finally:
        sys.breakpointhook, sys.__breakpointhook__ = breakpoint_hooks
    _loaded = True
