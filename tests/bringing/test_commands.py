"""What is added to a launcher's command, and what is warned of."""

import pytest

from debugjob.api.load import parse_job
from debugjob.plan.launchers import warnings
from debugjob.plan.ranks import Site, plan_rank
from tests.support.commands import debugjob
from tests.support.jobs import job_document, write_job

MACHINE = "--num_machines=2 --machine_rank=1 --num_processes={} --main_process_ip=m --main_process_port=7"


def job(command, **spec):
    return parse_job(
        job_document(ranks=2, command=command.split() if isinstance(command, str) else command, **spec), "test"
    )


@pytest.mark.parametrize(
    ("command", "spec", "expected"),
    [
        ("accelerate launch t.py --cpu", {}, f"accelerate launch {MACHINE.format(2)} --cpu t.py --cpu"),
        (
            "accelerate",
            {"args": ["launch", "t.py"], "processesPerPod": 4},
            f"accelerate launch {MACHINE.format(8)} --multi_gpu t.py",
        ),
        (
            "python -m accelerate.commands.launch --num-machines 2 --machine_rank=$(RANK) --use_fsdp t.py",
            {},
            "python -m accelerate.commands.launch --num_processes=2 --main_process_ip=m --main_process_port=7 "
            "--num-machines 2 --machine_rank=$(RANK) --use_fsdp t.py",
        ),
        ("python accelerate.py launch", {}, "python accelerate.py launch"),
    ],
)
def test_accelerate_gets_the_machine_flags_that_the_user_did_not_give(command, spec, expected):
    plan = plan_rank(job(command, **spec), Site("m", 7, ""), 1)
    assert " ".join([*plan.command, *plan.args]) == expected


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("torchrun --standalone t.py", "cannot join 2 pods"),
        (["bash", "-c", "cd x && torchrun --standalone t.py"], "cannot join 2 pods"),
        ("python -m torch.distributed.run --nnodes 1 t.py", "--nnodes=1 does not match"),
        ("torchrun --nproc-per-node=4 t.py", "processesPerPod: 4"),
        ("torchrun --rdzv_endpoint=localhost:1 t.py", "each pod's own"),
        (["sh", "-c", "accelerate launch t.py"], "gets no machine flags"),
    ],
)
def test_what_cannot_work_is_warned_of(command, words):
    (warning,) = warnings(job(command).spec)
    assert words in warning


def test_a_scripts_own_flags_are_not_the_launchers():
    assert warnings(job("torchrun t.py --standalone --nnodes 9").spec) == []


def test_init_writes_a_job_that_runs_and_never_overwrites(tmp_path):
    command = ["python", "-c", "import sys; print(sys.argv[1:])", "$(RANK) $$", "--clients"]
    debugjob("init", "--clients", "0", "--", *command, cwd=tmp_path)
    assert debugjob("run", tmp_path / "debugjob.yaml").stdout == "[rank 0] ['$(RANK) $$', '--clients']\n"
    assert "File exists" in debugjob("init", "--", "other", cwd=tmp_path, code=1).stderr


def test_an_env_file_as_people_write_it(tmp_path):
    env = [{"name": "A", "value": "job"}, {"name": "D", "valueFrom": {"secretKeyRef": {}}}]
    file = write_job(tmp_path, "import os\nprint([os.environ[name] for name in 'ABCD'])\n", env=env)
    (tmp_path / "vars").write_bytes(
        b'\xef\xbb\xbfA=1 # one\r\n\r\n# note\r\nexport B = "x y"\r\nC=$(RANK)$$${A}\r\nD=\r\n'
    )
    assert "['1', 'x y', '$(RANK)$$${A}', '']" in debugjob("run", file, "--env-file", tmp_path / "vars").stdout
    (tmp_path / "vars").write_text('A=1\n\nB="open\n')
    assert "line 3" in debugjob("run", file, "--env-file", tmp_path / "vars", code=1).stderr
