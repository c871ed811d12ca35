import os
import sys
import time

import cues


def work(step):
    doubled = 2 * step  # work
    return doubled + 1  # work returns


print("pid", os.getpid())
step = 0
while not cues.given("end"):
    step += 1
    result = work(step)  # call
    time.sleep(0.01)  # after call
    if cues.given("report"):
        os.remove("cue-report")
        monitor = sys.monitoring.get_events(0) if hasattr(sys, "monitoring") and sys.monitoring.get_tool(0) else 0
        print("traced", bool(sys.gettrace() or monitor), "debugpy", "debugpy" in sys.modules)
print("done")
