"""Lets a test say when its program goes on."""

import os
import time


def given(name):
    return os.path.exists(f"cue-{name}")


def give(name):
    open(f"cue-{name}", "w").close()


def wait(name):
    print(f"waiting for {name}", flush=True)
    while not given(name):
        time.sleep(0.01)
