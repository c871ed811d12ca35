"""What the operator does with a job, from apply to deletion."""

import json
import re

import pytest

from tests.support.bad_jobs import BAD_JOBS
from tests.support.cluster import SYSTEM, Namespace, cluster_job, helm_install, scale_operator, shell
from tests.support.commands import debugjob, wait_until

pytestmark = pytest.mark.cluster
IDLE = "import cues\ncues.wait('end')\n"


def conditions(status):
    return {condition["type"] for condition in status["conditions"] if condition["status"] == "True"}


@pytest.mark.parametrize("fault", BAD_JOBS)
def test_the_api_server_refuses_what_the_cli_refuses(cluster, fault):
    document, words = BAD_JOBS[fault]
    result = Namespace("default").kubectl(
        "create", "--dry-run=server", "-f", "-", stdin=json.dumps(document), check=False
    )
    assert result.returncode != 0
    assert words in result.stderr


def test_kubectl_explains_the_fields_and_prints_columns(namespace):
    assert "wait for a debugger" in namespace.kubectl("explain", "dj.spec.debug.waitFor").stdout
    namespace.apply(cluster_job(IDLE, suspend=True))
    namespace.await_status(phase="Suspended")
    assert re.search(r"NAME +PHASE.*\njob +Suspended", namespace.kubectl("get", "dj").stdout)


def test_ranks_get_their_environment_files_and_shared_memory(namespace):
    program = """
        import os, shutil
        names = "RANK WORLD_SIZE MASTER_ADDR MASTER_PORT DEBUGJOB_ROLE DEBUGJOB_CLIENT_INDEX OWN LOCAL_RANK".split()
        print(*map(os.environ.get, names), open(os.environ["DEBUGJOB_FILES"] + "/conf/role.txt").read())
        print(shutil.disk_usage("/dev/shm").total > 2**30, os.path.exists("/var/run/secrets/kubernetes.io"))
    """
    roles = {
        "federator": {"files": {"conf/role.txt": "leads"}},
        "clients": {"files": {"conf/role.txt": "follows"}, "unsetEnv": ["LOCAL_RANK"]},
    }
    for name, enabled in (("job", True), ("plain", False)):
        env = [{"name": "OWN", "value": "r$(RANK)"}]
        namespace.apply(cluster_job(program, name, ranks=2, env=env, debug={"enabled": enabled}, **roles))
    for name in ("job", "plain"):
        assert conditions(namespace.await_status(name, phase="Succeeded")) == {"Complete"}
        assert namespace.log(0, name) == f"0 2 {name}-rank-0 29500 federator None r0 0 leads\nTrue False\n"
        assert namespace.log(1, name).endswith(f"1 2 {name}-rank-0 29500 client 0 r1 None follows\nTrue False\n")
    plain = namespace.get("pod", "plain-rank-1")["spec"]
    assert ("initContainers" in plain, plain["containers"][0]["command"][0]) == (False, "python")


def test_clients_find_a_late_federator_without_a_cached_failure(namespace):
    """Its time is in benchmarks/rendezvous.py. A lookup that failed once would stay failed for 30 s."""
    program = "import os, socket\nprint('found', socket.gethostbyname(os.environ['MASTER_ADDR']))\n"
    gated = {"podTemplate": {"spec": {"schedulingGates": [{"name": "test/late"}]}}}
    namespace.apply(cluster_job(program, ranks=2, federator=gated))
    namespace.await_log(1, "waiting up to 60 s for rank 0")
    assert namespace.await_status(reason="Queued")["message"].startswith("rank 0 cannot start")
    namespace.kubectl("patch", "pod", "job-rank-0", "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')
    namespace.await_status(phase="Succeeded")
    assert f"found {namespace.get('pod', 'job-rank-0')['status']['podIP']}" in namespace.log(1)


def test_deleted_children_come_back_and_a_lost_pod_or_new_spec_restarts_all(namespace):
    namespace.apply(cluster_job(IDLE, ranks=2))
    namespace.await_status(phase="Running", attempt=1)
    pods, support = namespace.uids(), namespace.uids("services,configmaps")
    namespace.kubectl("delete", "services,configmaps", "-l", "debugjob.dev/job=job")
    wait_until(lambda: namespace.uids("services,configmaps").keys() == support.keys(), "the children to return")
    assert namespace.uids() == pods

    changes = (lambda: namespace.kubectl("delete", "pod", "job-rank-1"), lambda: namespace.patch({"args": ["new"]}))
    for attempt, change in enumerate(changes, 2):
        change()
        namespace.await_status(phase="Running", attempt=attempt)
        assert not set(namespace.uids().values()) & set(pods.values())
        pods = namespace.uids()
    assert "rank 1" in namespace.await_event("PodLost")
    assert "attempt 3" in namespace.await_event("SpecChanged")


def test_suspend_resume_deadline_and_ttl(namespace):
    namespace.apply(cluster_job(IDLE))
    namespace.await_status(phase="Running")
    namespace.patch({"suspend": True})
    assert conditions(namespace.await_status(phase="Suspended")) == {"Suspended"}
    wait_until(lambda: not namespace.uids(), "the pods to go")
    namespace.patch({"suspend": False})
    namespace.await_status(phase="Running", attempt=2)
    namespace.patch({"activeDeadlineSeconds": 1})
    namespace.await_status(phase="Failed", reason="DeadlineExceeded", attempt=2)
    namespace.patch({"ttlSecondsAfterFinished": 1})
    wait_until(lambda: not namespace.items("debugjobs,pods,services"), "everything to go")


def test_with_the_federator_policy_clients_are_stopped_and_keep_their_logs(namespace):
    namespace.apply(cluster_job(IDLE, ranks=2, successPolicy="Federator"))
    namespace.await_log(1, "waiting for end")
    namespace.await_log(0, "waiting for end")
    namespace.cue(0, "end")
    assert [rank["state"] for rank in namespace.await_status(phase="Succeeded")["ranks"]] == ["Succeeded", "Stopped"]
    wait_until(lambda: namespace.get("pod", "job-rank-1")["status"]["phase"] == "Failed", "the client to stop")
    assert "waiting for end" in namespace.log(1)


DEATHS = {
    "exit": ("raise SystemExit(3)", "Error", "rank 1 exited with code 3"),
    "signal": ("os.kill(os.getpid(), 11)", "Signal", "rank 1 was killed by SIGSEGV (exit code 139)"),
    "memory": ("b'x' * 2**30", "OOMKilled", "rank 1 ran out of memory"),
}


def test_the_first_death_is_named_among_its_victims(namespace):
    program = """
        import os, socket, sys, time
        if os.environ["RANK"] == "0":
            server = socket.create_server(("", 29500))
            server.accept()[0].recv(1)
            sys.exit(1)
        while (link := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], 29500)):
            time.sleep(0.1)
        link.detach()
        exec(sys.argv[1])
    """
    for name, (death, _, _) in DEATHS.items():
        namespace.apply(cluster_job(program, name, ranks=2, args=[death], resources={"limits": {"memory": "100Mi"}}))
    for name, (_, reason, message) in DEATHS.items():
        status = namespace.await_status(name, phase="Failed")
        assert (status["firstFailedRank"], status["reason"]) == (1, reason)
        assert status["message"].startswith(message)
        assert message in debugjob("status", "-n", namespace.name, name).stdout


def test_a_rank_that_cannot_start_is_named_with_the_cause(namespace):
    causes = {
        "image": ({"image": "localhost/missing:1"}, "ErrImagePull", "localhost/missing:1"),
        "large": ({"resources": {"requests": {"cpu": 1000}}}, "Unschedulable", "Insufficient cpu"),
        "typo": ({"podTemplate": {"spec": {"tolerate": []}}}, "InvalidSpec", "tolerate"),
        "denied": ({"podTemplate": {"spec": {"hostPID": True}}}, "PodSecurity", "hostPID"),
        "quota": ({"resources": {"limits": {"example.com/gpu": 1}}}, "QuotaExceeded", "exceeded quota"),
    }
    shell("kubectl", "label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    namespace.kubectl("create", "quota", "none", "--hard=requests.example.com/gpu=0")
    for name, (clients, _, _) in causes.items():
        namespace.apply(cluster_job(IDLE, name, ranks=2, clients=clients))
    for name, (_, reason, words) in causes.items():
        status = namespace.await_status(name, lambda status, words=words: words in status["message"], reason=reason)
        assert (status["phase"], status["message"][:19]) == ("Pending", "rank 1 cannot start")
        namespace.await_event(reason)


def test_jobs_run_on_and_are_deleted_whole_while_the_operator_is_down(namespace):
    for name in ("job", "other"):
        namespace.apply(cluster_job(IDLE, name))
        namespace.await_status(name, phase="Running")
    scale_operator(0)
    try:
        namespace.kubectl("delete", "debugjob", "other")
        children = ("pods,services,configmaps", "-l", "debugjob.dev/job=other")
        wait_until(lambda: not namespace.items(*children), "its children to go")
        namespace.cue(0, "end")
    finally:
        scale_operator(1)
    namespace.await_status(phase="Succeeded", attempt=1)


def test_an_operator_for_one_namespace_has_no_rights_elsewhere(namespace):
    def may(*request):
        account = f"system:serviceaccount:{SYSTEM}:debugjob-operator"
        return shell("kubectl", "auth", "can-i", "--as", account, *request, check=False).stdout.strip() == "yes"

    assert may("create", "pods", "-A")
    assert not any(may(*request.split(), "-A") for request in ("get secrets", "create pods --subresource=exec"))
    helm_install("--set", f"watchNamespace={namespace.name}")
    try:
        assert not may("list", "pods", "-n", "default")
        namespace.apply(cluster_job("print('ran')\n"))
        namespace.await_status(phase="Succeeded")
    finally:
        helm_install()
