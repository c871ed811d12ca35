"""`why`, `stacks`, `doctor` and `ladder` on a real cluster."""

import json

import pytest
import yaml

from tests.support.browser import Viewer
from tests.support.cluster import PLAIN_IMAGE, TESTCLUSTER, TORCH_IMAGE, cluster_job, shell
from tests.support.commands import ROOT, debugjob, line_of, wait_until

pytestmark = pytest.mark.cluster


def alarm(namespace, name="job"):
    def asked():
        answer = json.loads(debugjob("why", "-n", namespace.name, name, "-o", "json").stdout)
        return answer if answer["verdict"] in ("stuck", "failed") else None

    answer = wait_until(asked, "an alarm")
    return answer["kind"], [(culprit["rank"], culprit["line"]) for culprit in answer["culprits"]]


def test_ranks_that_cannot_start_or_run_out_of_memory(namespace):
    faults = {
        "unschedulable": {"resources": {"requests": {"cpu": 1000}}},
        "image-pull": {"image": "localhost/missing:1"},
        "out-of-memory": {"resources": {"limits": {"memory": "60Mi"}}, "command": ["python", "-c", "b'x' * 2**30"]},
    }
    for kind, clients in faults.items():
        namespace.apply(cluster_job("loop.py", kind, ranks=2, clients=clients))
    for kind in faults:
        namespace.await_status(kind, lambda status: status["reason"] not in ("Starting", "Running"))
        assert alarm(namespace, kind) == (kind, [(1, None)])


def test_a_skipped_collective_stalls_the_job_and_is_explained(namespace):
    source = ROOT / "tests/faults/masked_regression.py"
    namespace.apply(cluster_job(source.read_text(), image=TORCH_IMAGE, ranks=3, debug={"stallSeconds": 3}))
    assert f"debugjob why -n {namespace.name} job" in namespace.await_event("Stalled")
    namespace.kubectl("wait", "debugjob/job", "--for=condition=Stalled")
    assert alarm(namespace) == ("skipped-collective", [(1, line_of(source, "culprit"))])
    with Viewer("-n", namespace.name, "job") as viewer:
        shown = wait_until(lambda: (state := viewer.ask("state"))["state"] == "live" and state)
        assert shown["ranks"]["state"] == ["waiting", "culprit", "waiting"]
        assert shown["ranks"]["nodes"] == [namespace.items("pods")[0]["spec"]["nodeName"]]
        assert len(shown["findings"][0]["places"][0]["lines"]) > 1
        assert viewer.ask("rank", rank=1)["log"] is not None
        namespace.kubectl("delete", "debugjob/job")
        wait_until(lambda: viewer.ask("state")["state"] == "deleted")


def test_a_blocked_port(namespace):
    program = "import cues, torch.distributed as d\ncues.wait('go')\nd.init_process_group('gloo')\n"
    namespace.apply(cluster_job(program, image=TORCH_IMAGE, ranks=2, clients={"args": [namespace.name]}))
    namespace.await_log(1, "waiting for go")
    pid = shell(TESTCLUSTER, "exec", "pgrep", "-f", f"^python .* {namespace.name}$").stdout.strip()
    rule = "iptables -A OUTPUT -p tcp --dport 29500 -j DROP"
    shell(TESTCLUSTER, "exec", "nsenter", "-t", pid, "-n", *rule.split())
    for rank in (0, 1):
        namespace.cue(rank, "go")
    assert alarm(namespace) == ("blocked-port", [(1, 3)])


def test_a_rank_that_holds_the_gil_as_another_user_is_seen(namespace):
    program = "import ctypes\nprint('going', flush=True)\nlock = ctypes.PyDLL(None).pause\nlock()\n"
    pod = {"containers": [{"name": "main", "securityContext": {"runAsUser": 1234, "capabilities": {"drop": ["ALL"]}}}]}
    namespace.apply(cluster_job(program, podTemplate={"spec": pod}))
    namespace.await_log(0, "going")
    namespace.await_status(phase="Running")
    assert "<module> (main.py:4)" in debugjob("stacks", "-n", namespace.name, "job").stdout
    assert alarm(namespace) == ("native-call-holds-gil", [(0, 4)])


def test_the_doctor_passes_a_sound_cluster_and_catches_a_quota(namespace):
    shell("kubectl", "label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    report = debugjob("doctor", "-n", namespace.name, "--image", TORCH_IMAGE).stdout
    assert [line[6:].partition(":")[0] for line in report.splitlines()] == [
        *("Kubernetes", "CRD", "operator", "your rights", "scheduling", "/dev/shm", "interfaces", "DNS"),
        *("pod-to-pod ports", "all_reduce", "mesh injection", "port-forward", "state port"),
    ]
    wait_until(lambda: not namespace.items("debugjobs,pods"), "the probe to be gone")
    namespace.kubectl("create", "quota", "one", "--hard=pods=1")
    report = debugjob("doctor", "-n", namespace.name, "--image", PLAIN_IMAGE, "--seconds", 10, code=1).stdout
    assert "FAIL  scheduling: " in report
    assert "exceeded quota" in report
    assert "fix: free some" in report
    assert not namespace.items("debugjobs")


def test_the_ladder_blames_the_image_for_a_library_that_only_this_machine_has(namespace, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(cluster_job("import os\nimport yaml\n", ranks=3)))
    lines = debugjob("ladder", "-n", namespace.name, tmp_path / "job.yaml", code=1).stdout.splitlines()
    assert [line[:4] for line in lines[:3]] == ["ok  ", "ok  ", "FAIL"]
    assert lines[2].endswith("raised ModuleNotFoundError at main.py:2")
    assert lines[3].startswith("This step added the image")
    assert not namespace.items("debugjobs")
