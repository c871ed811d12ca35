"""Seeded faults against the real operator, with its promises checked throughout."""

import collections
import json
import random
import sys
import threading
import time

from .cluster import PLAIN_IMAGE, SYSTEM, TESTCLUSTER, cluster_job, shell
from .commands import wait_until

PROGRAM = "import sys, time\ntime.sleep(float(sys.argv[1]))\n"
FLOOD = """
import contextlib, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
callers = []
for _ in range(int(sys.argv[2])):
    with contextlib.suppress(OSError):
        callers.append(socket.create_connection((sys.argv[1], 25679), 5))
"""
VICTIMS = ("one", "two")
THROTTLE = """
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: chaos}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: chaos}
spec:
  matchingPrecedence: 100
  priorityLevelConfiguration: {name: chaos}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: debugjob-operator, namespace: debugjob-system}}]
      resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}]
"""


def on_node(*command):
    return shell(TESTCLUSTER, "exec", *command, check=False).stdout


class Chaos:
    """Beside two victims stand a job that must run on undisturbed, one that has finished, one that is invalid,
    and a Service and a pod with our label that are not ours.
    """

    def __init__(self, namespace, seed):
        self.space, self.chance, self.counts = namespace, random.Random(seed), collections.Counter()
        self.violations, self.looks, self._is_over, self._made = [], 0, threading.Event(), 0

    def _job(self, name, seconds=9999, **spec):
        """Each process's arguments say whose it is, so that the node can be asked what really runs."""
        self._made += 1
        attempt = {
            "name": "ATTEMPT",
            "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['debugjob.dev/attempt']"}},
        }
        args = [str(seconds), self.space.name, name, "$(RANK)", f"{self._made}-$(ATTEMPT)"]
        return cluster_job(PROGRAM, name, **{"ranks": 2, "args": args, "env": [attempt], **spec})

    def _try(self, *arguments, **options):
        return self.space.kubectl(*arguments, "--request-timeout=10s", check=False, **options)

    def _processes(self):
        rows = on_node("pgrep", "-af", f"^python .*main.py [0-9]+ {self.space.name} ").splitlines()
        return [(*row.split()[-3:], row.split()[0]) for row in rows]  # job, rank, attempt, pid

    def _watch(self):
        while not self._is_over.wait(0.2):
            processes, self.looks = self._processes(), self.looks + 1
            if len({process[:2] for process in processes}) < len(processes):
                self.violations.append(("two live pods for a rank", processes))
            if len({(job, attempt) for job, _, attempt, _ in processes}) > len({process[0] for process in processes}):
                self.violations.append(("attempts mixed", processes))
            if {process for process in processes if process[0] == "steady"} != self._steady:
                self.violations.append(("a running job was disturbed", processes))

    # Faults

    def kill_the_operator(self):
        on_node("pkill", "-KILL", "-f", "^python -m debugjob.controller")
        shell("kubectl", "-n", SYSTEM, "delete", "pods", "--all", "--wait=false", check=False)  # skips the back-off

    def restart_the_api_server(self):
        shell(TESTCLUSTER, "restart", "apiserver")
        wait_until(lambda: self._try("get", "--raw", "/readyz").returncode == 0, "the API server")

    def expire_the_watches(self):
        """A new API server has no history from before the writes that the frozen operator missed."""
        on_node("pkill", "-STOP", "-f", "^python -m debugjob.controller")
        self.delete_a_pod()
        self.restart_the_api_server()
        on_node("pkill", "-CONT", "-f", "^python -m debugjob.controller")

    def restart_the_kubelet(self):
        shell(TESTCLUSTER, "restart", "kubelet", check=False)

    def throttle(self):
        shell("kubectl", "apply", "-f", "-", stdin=THROTTLE)
        self.delete_a_service()
        self.edit_a_job()
        time.sleep(1)
        shell("kubectl", "delete", "-f", "-", stdin=THROTTLE)

    def cause_conflicts(self):
        self.delete_a_pod()
        for number in range(5):
            self._try("annotate", "debugjobs", "--all", "--overwrite", f"chaos={self._made}-{number}")

    def delete_a_pod(self):
        name = self.chance.choice([*VICTIMS, *VICTIMS, "done"])
        self._try("delete", "pod", f"{name}-rank-{self.chance.randrange(2)}", "--wait=false")

    def evict_a_pod(self):
        name = f"{self.chance.choice(VICTIMS)}-rank-{self.chance.randrange(2)}"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.space.name}/pods/{name}/eviction"
        self._try("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    def lose_pods_past_the_limit(self):
        """The job then fails, with its second container stopped, and is made anew."""
        name, board = self.chance.choice(VICTIMS), {"name": "board", "image": PLAIN_IMAGE, "command": ["sleep", "9999"]}
        pod = {"spec": {"terminationGracePeriodSeconds": 1, "containers": [board]}}
        self._try("delete", "debugjob", name, "--wait=false")
        self.space.apply(self._job(name, backoffLimit=0, podTemplate=pod))
        self.space.await_status(name, running=2)
        self._try("delete", "pod", f"{name}-rank-0", "--wait=false")
        self.space.await_status(name, reason="BackoffLimitExceeded")
        wait_until(lambda: self.space.get("pod", f"{name}-rank-1")["status"]["phase"] == "Failed", "its pod to end")
        self._try("delete", "debugjob", name, "--wait=false")
        self.space.apply(self._job(name))

    def flood_a_state_port(self):
        address = self.space.get("pod", "steady-rank-0")["status"]["podIP"]
        shell(TESTCLUSTER, "exec", sys.executable, "-c", FLOOD, address, 3000)

    def delete_a_service(self):
        self._try("delete", "service", f"{self.chance.choice([*VICTIMS, 'steady'])}-rank-{self.chance.randrange(2)}")

    def delete_a_config_map(self):
        self._try("delete", "configmaps", "-l", f"debugjob.dev/job={self.chance.choice([*VICTIMS, 'steady'])}")

    def edit_a_job(self):
        patch = {
            "spec": {
                "clients": {"replicas": self.chance.randrange(3)},
                "masterPort": self.chance.randrange(30000, 40000),
            }
        }
        self._try("patch", "debugjob", self.chance.choice([*VICTIMS, "done"]), "--type=merge", "-p", json.dumps(patch))

    def suspend_or_resume(self):
        patch = {"spec": {"suspend": self.chance.random() < 0.4}}
        self._try("patch", "debugjob", self.chance.choice([*VICTIMS, "done"]), "--type=merge", "-p", json.dumps(patch))

    def recreate_a_job(self):
        name = self.chance.choice(VICTIMS)
        self._try("delete", "debugjob", name, "--wait=false")
        self.space.apply(self._job(name))

    def kill_a_sidecar(self):
        pods = on_node("pgrep", "-f", f"debugjob.sidecar .* {self.chance.choice([*VICTIMS, 'steady'])}-rank-").split()
        on_node("kill", "-KILL", *pods[:1])

    def run(self, count):
        space = self.space
        stranger = {"metadata": {"name": "steady-rank-7", "labels": {"debugjob.dev/job": "steady"}}, "apiVersion": "v1"}
        gated = {"schedulingGates": [{"name": "test/gate"}], "containers": [{"name": "main", "image": "none:1"}]}
        space.apply(
            {**stranger, "kind": "Service", "spec": {"clusterIP": "None"}}, {**stranger, "kind": "Pod", "spec": gated}
        )
        invalid = self._job("invalid", podTemplate={"spec": {"tolerate": 1}})
        space.apply(invalid, self._job("done", 0), *map(self._job, ("steady", *VICTIMS)))
        space.await_status("steady", running=2)
        finished = space.await_status("done", phase="Succeeded")
        strangers = [item["metadata"] for item in space.items("pod/steady-rank-7", "service/steady-rank-7")]
        old_pods = set(space.uids().values())
        self._steady = {process for process in self._processes() if process[0] == "steady"}
        assert len(self._steady) == 2

        common = [
            self.delete_a_pod,
            self.delete_a_service,
            self.delete_a_config_map,
            self.edit_a_job,
            self.kill_a_sidecar,
        ]
        common += [self.suspend_or_resume, self.recreate_a_job, self.evict_a_pod]
        rare = [self.kill_the_operator, self.throttle, self.cause_conflicts, self.flood_a_state_port]
        slow = [
            self.restart_the_api_server,
            self.expire_the_watches,
            self.restart_the_kubelet,
            self.lose_pods_past_the_limit,
        ]
        faults = [*slow, *rare, *common]  # each at least once
        faults += self.chance.choices([*slow, *rare * 4, *common * 9], k=count - len(faults))
        self.chance.shuffle(faults)
        watcher = threading.Thread(target=self._watch)
        watcher.start()
        try:
            for fault in faults:
                fault()
                self.counts[fault.__name__.replace("_", " ")] += 1
                time.sleep(self.chance.choice([0, 0.1, 0.5, 2]))  # so that faults fall in every phase
            wait_until(lambda: not self._untruths(), lambda: f"a true status: {self._untruths()}", 400)
        finally:
            self._is_over.set()
            watcher.join()

        assert not self.violations, self.violations[0]
        assert (space.status("steady")["attempt"], space.status("invalid")["reason"]) == (1, "InvalidSpec")
        assert space.status("done")["completionTime"] == finished["completionTime"]
        assert {uid for name, uid in space.uids().items() if name.startswith("done")} <= old_pods, (
            "a finished job reran"
        )
        space.kubectl("delete", "debugjobs", "--all")
        ours = ("pods,services,configmaps", "-l", "debugjob.dev/job")
        wait_until(lambda: len(space.items(*ours)) == 2 and not self._processes(), "no orphan to be left", 120)
        assert [item["metadata"] for item in space.items(*ours)] == strangers, "it touched what is not its own"

    def _untruths(self):
        processes, children = self._processes(), self.space.items("services,configmaps", "-l", "debugjob.dev/job")
        owners = collections.Counter(
            o["uid"] for child in children for o in child["metadata"].get("ownerReferences", ())
        )
        found = []
        for name in ("steady", *VICTIMS):
            job = self.space.get("debugjob", name)
            status, size = (
                job.get("status", {}),
                0 if job["spec"]["suspend"] else job["spec"]["clients"]["replicas"] + 1,
            )
            told = (status.get("observedGeneration"), status.get("phase"), status.get("running"))
            is_true = told == (job["metadata"]["generation"], "Running" if size else "Suspended", size)
            is_whole = not size or owners[job["metadata"]["uid"]] == size + 1
            if not (is_true and is_whole and sum(process[0] == name for process in processes) == size):
                found.append((name, status.get("message"), told, size))
        return found
