import os
import time

import cues

RANK = int(os.environ["RANK"])


def work(step):
    loss = 0.31 if RANK != 3 else float("nan")  # first
    if RANK == 0:  # branch
        loss += 0  # only rank 0
    return loss  # joined


print("pid", os.getpid())
cues.wait("go")
step = 0
while not cues.given("end"):
    step += 1
    work(step)
    time.sleep(0.01)  # rest
