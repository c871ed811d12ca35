"""Runs main.py again and again, each time in a fork made after its imports, which take longer than its training."""

import ast
import itertools
import os
import runpy
import sys
from pathlib import Path

import cues

imports = [
    node for node in ast.parse(Path("main.py").read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)
]
exec(compile(ast.Module(imports, []), "<imports>", "exec"), {})
__import__("torch._dynamo")  # as the first optimizer would

for number in itertools.count():
    cues.wait(f"run-{number}")
    if not (child := os.fork()):
        runpy.run_path(os.path.abspath("main.py"), run_name="__main__")
        sys.exit()
    print(f"run {number} ended with code {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", flush=True)
