"""`debugjob ide`."""

import json
import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from debugjob.api import jsonc
from debugjob.errors import UserError
from debugjob.ide.merging import Document
from tests.support.commands import debugjob
from tests.support.jobs import write_job

THEIRS = """\ufeff// my settings
{
\t"version": "0.2.0", /* keep */
\t"configurations": [
\t\t{"name": "Mine", "args": ["http://x", "a\\"b",], }, // last
\t],
}
""".replace("\n", "\r\n")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda v: st.lists(v) | st.dictionaries(st.text(), v),
    max_leaves=8,
)


def ide(editor, directory, *flags, ranks=2, code=0, file="job.yaml"):
    write_job(directory, "loop.py", ranks=ranks).rename(directory / file)
    return debugjob("ide", editor, file, *flags, cwd=directory, code=code)


def read(path):
    return jsonc.parse(jsonc.read_text(path), str(path)).value


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_vscode_gets_the_whole_job_launches_each_rank_and_a_compound(tmp_path):
    ide("vscode", tmp_path, "-n", "team")
    launch, tasks = (json.loads((tmp_path / f".vscode/{name}.json").read_text()) for name in ("launch", "tasks"))
    assert [entry["name"] for entry in launch["configurations"]] == [
        *("job: attach", "job: launch locally", "job: launch on the cluster", "job: rank 0", "job: rank 1")
    ]
    assert launch["compounds"][0]["configurations"] == ["job: rank 0", "job: rank 1"]
    arguments = {task["label"]: " ".join(task["args"]) for task in tasks["tasks"]}
    for entry in launch["configurations"]:
        assert arguments[entry["preLaunchTask"]].endswith(f"--port {entry['connect']['port']} --background")
    assert arguments["debugjob job: rank 1"].startswith(
        "attach job --prefer-local --namespace team --source . --ranks 1"
    )


def test_the_users_launch_json_keeps_every_character_and_their_edits_to_our_entries(tmp_path):
    path = tmp_path / ".vscode/launch.json"
    path.parent.mkdir()
    path.write_bytes(THEIRS.encode())
    ide("vscode", tmp_path, ranks=3)
    merged = jsonc.read_text(path)
    remaining = iter(merged)
    assert all(character in remaining for character in THEIRS)
    assert "\n" not in merged.replace("\r\n", "")

    path.write_bytes(merged.replace('"name": "job: attach",', '"name": "job: attach", "justMyCode": false,').encode())
    ide("vscode", tmp_path, "--port", 6000, ranks=1)
    mine, attach, *_, last = read(path)["configurations"]
    assert mine == {"name": "Mine", "args": ["http://x", 'a"b']}
    assert (attach["justMyCode"], attach["connect"]["port"], last["name"]) == (False, 6000, "job: rank 0")


@pytest.mark.parametrize("editor", ["vscode", "pycharm", "nvim"])
def test_a_second_run_changes_nothing(tmp_path, editor):
    ide(editor, tmp_path)
    before = contents(tmp_path)
    assert "wrote" not in ide(editor, tmp_path).stdout
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("launch", '{\n"a": 1\n"b": 2}', "line 3"),
        ("launch", '{"configurations": {}}', "must be a list"),
        ("launch", "[" * 100, "deeper than 32"),
        ("tasks", '{"a": "C:\\users"}', "doubled"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_alone_with_the_reason(tmp_path, name, text, words):
    path = tmp_path / f".vscode/{name}.json"
    path.parent.mkdir()
    path.write_text(text)
    assert words in ide("vscode", tmp_path, code=1).stderr
    assert contents(path.parent) == {path: text.encode()}


def test_pycharm_attaches_after_a_shell_configuration_in_which_a_file_name_stays_text(tmp_path):
    name = "a <b> & $(c) 'd\".yaml"
    ide("pycharm", tmp_path, ranks=3, file=name)
    ide("pycharm", tmp_path, file=name)
    found = {c.get("name"): c for path in tmp_path.glob(".run/*") for c in ElementTree.parse(path).getroot()}
    attach = found["job: launch locally"]
    opener = found[attach.find("method/option").get("run_configuration_name")]
    assert attach.get("type") == "PythonDapAttachConfiguration"
    assert attach.find("option[@name='remoteAddress']").get("value") == "127.0.0.1:5700"
    assert shlex.split(opener.find("option[@name='SCRIPT_TEXT']").get("value"))[1:3] == ["launch", name]
    assert [run.get("name") for run in found["job: each rank by itself"].iter("toRun")] == [
        "job: rank 0",
        "job: rank 1",
    ]
    assert "job: rank 2" not in found


@given(VALUES, st.sampled_from([None, 2, "\t"]))
def test_plain_json_reads_as_json_reads_it(value, indent):
    assert jsonc.parse(json.dumps(value, indent=indent), "f").value == value


@given(st.integers(0, len(THEIRS)), st.text('{}[],:"\\/*\n 1t', max_size=4), st.integers(0, 5))
def test_merging_into_a_damaged_file_keeps_its_entries_or_refuses(position, inserted, removed):
    text = THEIRS[:position] + inserted + THEIRS[position + removed :]
    try:
        before = jsonc.parse(text, "f").value
        document = Document(text, "f", "1")
        document.merge("configurations", "name", [{"name": "ours", "port": 1}], lambda name: False)
    except UserError:
        return
    added = [*before.get("configurations", []), {"name": "ours", "port": 1}]
    assert jsonc.parse(document.text, "f").value == {**before, "configurations": added}
