"""How soon clients find a rank 0 that starts 10 s after them, beside plain pods behind the same headless Service."""

import re
import time

from tests.support.cluster import cluster_job

from .measuring import namespace, table

PROGRAM = """
    import os, socket, time
    print("started", time.time())
    if os.environ["RANK"] == "0":
        server = socket.create_server(("", 29500))
        server.accept(), server.accept()
    while os.environ["RANK"] != "0":
        try:
            socket.create_connection((os.environ["MASTER_ADDR"], 29500), 1)
            break
        except OSError:
            time.sleep(0.1)
    print("met", time.time())
"""
GATED = {"podTemplate": {"spec": {"schedulingGates": [{"name": "benchmark/late"}]}}}


def delay(space, name, enabled):
    space.apply(cluster_job(PROGRAM, name, ranks=3, federator=GATED, debug={"enabled": enabled}))
    space.await_status(name, running=2)
    time.sleep(10)
    space.kubectl("patch", "pod", f"{name}-rank-0", "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')
    space.await_status(name, phase="Succeeded")
    times = dict(re.findall(r"(started|met) (.*)", space.log(0, name)))
    return f"{float(times['met']) - float(times['started']):.2f}"


if __name__ == "__main__":
    with namespace() as test_space:
        rows = [
            [label, *(delay(test_space, f"{label}{n}", label == "debugjob") for n in range(3))]
            for label in ("debugjob", "plain")
        ]
    table(["seconds from rank 0's start to both clients", "run 1", "run 2", "run 3"], rows)
