"""Starts Python many times, with and without the agent that this process was given."""

import json
import os
import statistics
import subprocess
import sys
import time

MEMORY = "print(next(line for line in open('/proc/self/status') if 'VmRSS' in line).split()[1])"
plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
environments = {"plain": plain, "plain again": plain, "agent": dict(os.environ)}
results = {}
for label, code, rounds in (("python", MEMORY, 60), ("import torch", f"import torch; {MEMORY}", 7)):
    samples = {name: [] for name in environments}
    for _ in range(rounds):
        for name, environment in environments.items():
            began = time.perf_counter()
            kilobytes = int(subprocess.check_output([sys.executable, "-c", code], env=environment))
            samples[name].append((1000 * (time.perf_counter() - began), kilobytes / 1000))
    results[label] = {name: [statistics.median(c) for c in zip(*rows, strict=True)] for name, rows in samples.items()}
print(json.dumps(results))
