"""No path that a pod names makes the client read a file that the user did not offer."""

import asyncio
from types import SimpleNamespace

import pytest

from debugjob.hub.client import Client, View
from debugjob.hub.member import Member
from debugjob.hub.session import Session


class Scene:
    """A user with a breakpoint in workspace/train.py, and a pod that claims the same path for its copy."""

    def __init__(self, directory, **configuration):
        self.workspace, self.sent = directory / "workspace", []
        self.workspace.mkdir()
        for name in ("workspace/train.py", "workspace/model.py", "workspace/.env", "outside.py"):
            (directory / name).write_text("x = 1\n")
        client = Client(SimpleNamespace(event=lambda name, body: None), configuration)
        view = View(whole_job=True, workspace=str(self.workspace))
        self.session = Session(client, view, SimpleNamespace(changed=lambda: None))
        self.pod = Member(0, "pod", is_hub=True)
        self.pod.send = self._answer
        self.session.add(self.pod)

    def _answer(self, command, arguments, on_reply=lambda reply: None):
        self.sent.append(arguments)
        on_reply(SimpleNamespace(body={}, error=None))

    async def set_breakpoint(self, source):
        await self.session.handlers["setBreakpoints"]({"source": source, "breakpoints": [{"line": 1}]})
        self.pod.on_event(
            self.pod, "debugjob/located", {"clientPath": source["path"], "path": source["path"], "differs": False}
        )

    async def stop_in(self, path):
        stack = [{"id": 1, "name": "f", "line": 1, "source": {"path": str(path)}}]
        details = {"rank": 0, "pid": 1, "name": "t", "role": "main", "cwd": "/", "stack": stack, "collectives": None}
        self.pod.on_event(self.pod, "stopped", {"threadId": 1, "reason": "breakpoint", "debugjob": details})
        return (await self.session.handlers["stackTrace"]({"threadId": 1}))["stackFrames"][0]["source"]


@pytest.mark.parametrize(
    ("named", "is_opened_locally"),
    [
        ("workspace/model.py", True),
        ("outside.py", False),
        ("workspace/../outside.py", False),
        ("workspace/.\x1b[0m./outside.py", False),
        ("workspace/.env", False),
    ],
)
def test_only_the_workspaces_python_files_are_opened(tmp_path, named, is_opened_locally):
    async def shown():
        scene = Scene(tmp_path)
        await scene.set_breakpoint({"path": str(scene.workspace / "train.py")})
        return await scene.stop_in(tmp_path / named)

    assert (asyncio.run(shown())["sourceReference"] == 0) == is_opened_locally


def test_a_mapping_offers_its_directory(tmp_path):
    async def shown():
        scene = Scene(tmp_path, pathMappings=[{"localRoot": str(tmp_path), "remoteRoot": "/app"}])
        return await scene.stop_in("/app/outside.py")

    assert asyncio.run(shown()) == {"name": "outside.py", "path": str(tmp_path / "outside.py"), "sourceReference": 0}


@pytest.mark.parametrize("keys", [["path"], ["path", "sourceReference"]], ids=["terminal", "editor"])
def test_a_breakpoint_in_the_pods_copy_reads_no_local_file_of_that_name(tmp_path, keys):
    async def clues_and_source():
        scene = Scene(tmp_path)
        source = await scene.stop_in(tmp_path / "outside.py")
        await scene.set_breakpoint({key: source[key] for key in keys})
        return scene.sent[-1]["debugjob"], await scene.stop_in(tmp_path / "outside.py")

    clues, source = asyncio.run(clues_and_source())
    assert clues["fingerprint"] is None
    assert source["sourceReference"] > 0
