"""`up`, `restart` and `down`, and frameworks on the cluster."""

import os

import pytest
import yaml

from tests.support.cluster import PLAIN_IMAGE, TESTCLUSTER, TORCH_IMAGE, cluster_job, shell
from tests.support.commands import DEBUGJOB, ROOT, Running, debugjob, free_port, line_of, wait_until
from tests.support.dap import Client
from tests.support.jobs import job_document

pytestmark = pytest.mark.cluster
PROGRAM = """\
import os, socket, subprocess, sys, time, helper
server = socket.create_server(("", 29500))
subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"], start_new_session=True)
processes = sum(name.isdecimal() for name in os.listdir("/proc"))
print("version", helper.VERSION, sorted(set(os.listdir()) - {"__pycache__"}), processes)
time.sleep(600)  # stop
"""


@pytest.fixture
def project(namespace, tmp_path):
    """An image with no shell, cp or tar, to run as a non-root user with a read-only root."""
    (tmp_path / "Dockerfile").write_text(
        f"FROM {PLAIN_IMAGE}\nWORKDIR /app\nRUN echo 'VERSION = 0' >helper.py && touch built.so"
        " && rm /bin/tar /bin/cp /bin/sh\n"
    )
    shell(TESTCLUSTER, "build", "bare:1", tmp_path)
    locked = {"runAsUser": 4321, "readOnlyRootFilesystem": True}
    pod = {"spec": {"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "securityContext": locked}]}}
    job = job_document(ranks=2, image="bare:1", sync={"path": "/app"}, podTemplate=pod)
    files = {"main.py": PROGRAM, "helper.py": "VERSION = 1", "old.txt": "", ".env": "", "job.yaml": yaml.safe_dump(job)}
    for name, text in {**files, ".gitignore": "Dockerfile\njob.yaml\n.gitignore\n"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_up_restart_and_down_need_only_the_users_role(namespace, project):
    user = namespace.as_user(project.parent / f"{namespace.name}.kubeconfig")
    assert "synced 3 of 3 files" in debugjob("up", "-d", *user, project / "job.yaml").stderr
    assert "version 0" not in namespace.await_log(1, "version 1 ['built.so', 'helper.py', 'main.py', 'old.txt'] 3")
    pods = namespace.uids()

    (project / "helper.py").write_text("VERSION = 2")
    (project / "old.txt").unlink()
    (project / "data.bin").write_bytes(os.urandom(3_000_000))
    assert "synced 2 of 3 files" in debugjob("restart", *user, "job").stderr
    for rank in (0, 1):
        namespace.await_log(rank, "version 2 ['built.so', 'data.bin', 'helper.py', 'main.py'] 3")
    assert (namespace.uids(), namespace.status()["attempt"]) == (pods, 1)
    assert "synced 0 of 3 files" in debugjob("restart", *user, "job").stderr

    namespace.patch({"activeDeadlineSeconds": 1})
    namespace.await_status(phase="Failed")
    namespace.patch({"activeDeadlineSeconds": None})
    assert "gets new pods" in debugjob("restart", *user, "job").stderr
    namespace.await_log(0, "version 2")
    debugjob("down", *user, "job")
    wait_until(lambda: not namespace.items("debugjobs,pods"), "everything to go")


def test_watch_restarts_on_save_but_not_while_paused_and_keeps_breakpoints(namespace, project):
    port, main = free_port(), project / "main.py"
    with Running([*DEBUGJOB, "up", "--watch", "-n", namespace.name, "--port", port, project / "job.yaml"]) as up:
        up.expect("version 1", 2)
        with Client.connect(port) as dap:
            dap.attach({main: [line_of(main, "stop")]})
            (project / "helper.py").write_text("VERSION = 2")
            thread = dap.stopped_threads(2)[0]
            (project / "helper.py").write_text("VERSION = 3")
            up.expect("paused, so the restart waits")
            assert dap.evaluate("@all helper.VERSION", thread) == "0-1: 2"
            dap.resume(thread)
            assert dap.evaluate("@all helper.VERSION", dap.stopped_threads(2)[0]) == "0-1: 3"
        namespace.kubectl("delete", "pod", "job-rank-1")
        up.expect("version 3", 4)


def test_accelerate_forms_one_world_of_two_pods(namespace, tmp_path):
    example = ROOT / "examples/accelerate"
    (tmp_path / "Dockerfile").write_text(
        f"FROM {TORCH_IMAGE}\nUSER 0\nRUN pip install --no-cache-dir accelerate\nUSER 1000\n"
    )
    shell(TESTCLUSTER, "build", "accelerate:1", tmp_path)
    source = tmp_path / "main.py"
    source.write_text((example / "train.py").read_text())
    command = ["accelerate", "launch", "$(DEBUGJOB_FILES)/main.py"]
    namespace.apply(
        cluster_job(source.read_text(), image="accelerate:1", command=command, ranks=2, debug={"waitFor": [1]})
    )
    namespace.await_debug("Waiting", rank=1)
    with namespace.whole_job("--ranks", "1") as dap:
        thread = dap.attach({source: [line_of(source, "a good line for a breakpoint")]}).stopped()
        assert dap.evaluate("accelerator.process_index", thread) == "1"
    namespace.await_status(phase="Succeeded")
    assert "world of 2" in namespace.log(0)
