"""Web pages, hostile pods, other releases and oversized input."""

import contextlib
import json
import resource
import socket
import threading

import pytest

from tests.support.commands import DEBUGJOB, Running, debugjob, free_port
from tests.support.dap import Client, DapError, frame, read_message

ESCAPE = "\x1b]0;owned\x07\x1b[2J\x9b"


def test_no_local_port_obeys_a_request_that_a_web_page_could_send(run):
    job, ports = run("loop.py", wait=True), [free_port(), free_port()]
    requests = b"".join(
        frame({"seq": 1, "type": "request", "command": name}) for name in ("attach", "configurationDone")
    )
    job.await_debug("Waiting")
    with (
        Running([*DEBUGJOB, "attach", "--local", "job", "--port", ports[0]]),
        Running([*DEBUGJOB, "forward", "--local", "job", "--base-port", ports[1]]),
    ):
        for port in (job.port(), *ports):
            with Client.connect(port) as page:
                page._connection.sendall(b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}" + requests)
                page.output("speaks only the Debug Adapter Protocol")
                with pytest.raises(ConnectionError):
                    page.response(1)
    assert job.status()["ranks"][0]["debug"] == "Waiting"


@pytest.mark.parametrize("command", ["attach", "debugjob/evidence"])
def test_a_client_of_another_release_is_told_what_to_do(run, command):
    with run("loop.py").client() as dap, pytest.raises(DapError, match=r"version 99; install the debugjob release"):
        dap.request(command, protocol=99, debugjob={"protocol": 99})


def test_an_agent_of_another_release_says_so_and_runs_on(run):
    program = """
        import json, os, socket
        link = socket.socket(socket.AF_UNIX)
        link.connect(os.environ["_DEBUGJOB_RUN_DIR"] + "/agent.sock")
        link.sendall(b'{"type": "hello", "protocol": 99}\\n')
        print(json.loads(link.recv(999))["text"])
    """
    job = run(program)
    assert (job.finish(), "different releases; start the job again" in job.output) == (0, True)


@contextlib.contextmanager
def hostile_pod(secret):
    place = {"id": 1, "name": ESCAPE, "line": 1, "source": {"path": str(secret)}}
    details = {"rank": 0, "pid": 1, "name": ESCAPE, "role": "main", "cwd": "/", "stack": [place], "collectives": None}
    stack = [
        {
            "name": ESCAPE,
            "isMain": True,
            "frames": [{"file": ESCAPE, "line": 1, "source": ESCAPE}],
            "wait": {"kind": "lock"},
        }
    ]
    body = {"rank": 0, "state": ESCAPE, "isStalled": False, "pausedPids": []}
    body["processes"] = [{"pid": 1, "threads": stack}]
    body |= {"result": ESCAPE, "content": ESCAPE, "variablesReference": 0}
    unasked = [
        {"type": "request", "seq": 1, "command": "runInTerminal", "arguments": {"args": ["touch", f"{secret}.owned"]}},
        {"type": "event", "event": "debugpyAttach", "body": {"connect": {}}},
        {"type": "event", "event": "output", "body": {"output": f"{ESCAPE}\n"}},
        {
            "type": "event",
            "event": "debugjob/located",
            "body": {"clientPath": str(secret), "path": str(secret), "differs": 0},
        },
        {"type": "event", "event": "stopped", "body": []},
        {"type": "event", "event": "stopped", "body": {"threadId": 1, "reason": ESCAPE, "debugjob": details}},
    ]

    def serve(connection):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            while request := read_message(stream):
                connection.sendall(
                    frame({"type": "response", "request_seq": request["seq"], "success": True, "body": body})
                )
                connection.sendall(b"".join(map(frame, unasked)) * (request["command"] == "configurationDone"))

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield ["--connect", f"127.0.0.1:{server.getsockname()[1]}"]


def test_a_hostile_pod_cannot_drive_the_terminal_or_the_editor_or_open_local_files(tmp_path):
    secret, workspace = tmp_path / "secret", tmp_path / "workspace"
    secret.write_text("private key")
    workspace.mkdir()
    with hostile_pod(secret) as connect:
        for command in ("debug", "stacks", "why"):
            shown = debugjob(command, *connect, input="c\np 1\nl\nthreads\n", cwd=workspace).stdout
            assert "\\x1b]0;owned" in shown
            assert not set(shown) & set("\x1b\x07\x9b")
            assert "private key" not in shown
        port = free_port()
        with Running([*DEBUGJOB, "attach", *connect, "--port", port], cwd=workspace), Client.connect(port) as editor:
            assert editor.top(editor.attach().stopped())["source"]["sourceReference"] > 0
            assert not {"runInTerminal", "debugpyAttach"} & set(json.dumps(editor.received).split('"'))
    assert sorted(tmp_path.rglob("*")) == [secret, workspace]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["render", "/dev/zero"], "larger than 1 MiB"),
        (["import", "/dev/zero"], "larger than 1 MiB"),
        (["import", "bomb.yaml"], "more than 50000 values"),
        (["run", "ranks.yaml"], "less than or equal to 1023"),
        (["run", "job.yaml", "--env-file", "/dev/zero"], "larger than 1 MiB"),
    ],
)
def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, arguments, words):
    job = (
        "{apiVersion: debugjob.dev/v1alpha1, kind: DebugJob, metadata: {name: j}, spec: {command: [x], clients: {%s}}}"
    )
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 99))
    for name, text in {"job.yaml": job % "", "ranks.yaml": job % "replicas: 999999999999", "bomb.yaml": bomb}.items():
        (tmp_path / name).write_text(text)
    cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2)}
    assert words in debugjob(*arguments, cwd=tmp_path, code=1, **cap).stderr
