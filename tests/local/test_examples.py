"""The examples, run as the README runs them, and by a DebugJob installed outside the checkout."""

import shutil
import site
import subprocess
import sys
import sysconfig

import pytest

from debugjob.view.page import page
from tests.support.browser import Viewer, fetch
from tests.support.commands import ROOT, line_of
from tests.support.jobs import LocalRun

pytestmark = pytest.mark.long


def final_accuracy(job):
    assert job.finish(200) == 0
    assert job.warnings() == []
    return float(job.expect(r"test accuracy ([\d.]+)%", 10)[-1])


def test_a_stock_client_stops_in_the_federated_examples_rpc_handler():
    source = ROOT / "examples/federated/train.py"
    line = line_of(source, "a good line for a breakpoint")
    with LocalRun(source.with_name("debugjob.yaml")) as job:
        with job.client(1) as dap:
            dap.attach({source: [line]}, pathMappings=[{"localRoot": str(source.parent), "remoteRoot": "."}])
            thread = dap.stopped()
            assert (dap.threads()[thread], dap.top(thread)["line"]) == ("rank 1 RPC handler", line)
            assert dap.variables(thread)["batch"]["value"].startswith("Tensor(shape=[32, 64], dtype=float32")
            dap.disconnect()
        assert final_accuracy(job) > 90


def test_the_ddp_example_frees_its_group_before_python_ends(run):
    program = f"""
        import sys, weakref, torch.distributed as dist
        sys.path.insert(0, {str(ROOT / "examples/ddp")!r})
        import train
        groups = weakref.WeakSet()
        real = train.train
        train.train = lambda epochs: groups.add(dist.group.WORLD) or real(1)
        train.main()
        print("groups left:", len(groups))
    """
    job = run(program)
    assert job.finish() == 0
    assert "groups left: 0" in job.output


def wheel(directory):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def git_url(directory):
    """Of the files as they are now, committed or not."""
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    shutil.copytree(ROOT / "operator", directory / "operator")
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm test"):
        subprocess.run(["git", *words.split()], cwd=directory, check=True)
    return f"git+file://{directory}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_elsewhere_it_runs_the_ddp_example(tmp_path, source):
    (tmp_path / "source").mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", "--disable-pip-version-check"]
    subprocess.run([*pip, source(tmp_path / "source")], check=True)
    # Dependencies are borrowed. A path in a .pth file does not bring that directory's own, so the checkout stays out.
    packages = sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"})
    (tmp_path / packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert subprocess.check_output([python, "-c", "import debugjob; print(debugjob.__file__)"], text=True).startswith(
        packages
    )

    example = shutil.copytree(ROOT / "examples/ddp", tmp_path / "ddp") / "debugjob.yaml"
    example.write_text(example.read_text().replace("replicas: 3", "replicas: 1"))
    with LocalRun(example, "--wait", program=[tmp_path / "venv/bin/debugjob"]) as job:
        job.port()
        with Viewer("--local", "ddp", program=[tmp_path / "venv/bin/debugjob"]) as viewer:
            status, html = fetch(viewer.address)
        assert (status, html) == (200, page().html)
        for rank in (0, 1):
            with job.client(rank) as dap:
                dap.attach().disconnect()
        assert final_accuracy(job) > 90
