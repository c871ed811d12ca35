"""What may stand between a laptop and its cluster: a credential plug-in, and a proxy."""

import contextlib
import json
import shutil
import socket
import sys

from .commands import Running, free_port, wait_until

# It hands out what `tokens` holds, and counts its calls there.
PLUGIN = """
import datetime, json, os, pathlib, sys, time
state = pathlib.Path(sys.argv[1])
with (state / "calls").open("a") as calls:
    calls.write(os.environ["KUBERNETES_EXEC_INFO"] + "\\n")
if not (state / "token").exists():
    sys.exit("your login has lapsed")
status = json.loads((state / "token").read_text())
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def plugin_user(directory, **settings):
    command = {"command": sys.executable, "args": ["-c", PLUGIN, str(directory)], "interactiveMode": "Never"}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command, **settings}}


def issue(directory, **status):
    (directory / "token.new").write_text(json.dumps(status))
    (directory / "token.new").replace(directory / "token")


@contextlib.contextmanager
def proxy(kind, directory):
    """Debian's tinyproxy or microsocks, on loopback. Yields its address, and the process that logs its use."""
    port = free_port()
    (directory / "proxy.conf").write_text(f"Port {port}\nListen 127.0.0.1\nLogLevel Connect\nMaxClients 100\n")
    commands = {
        "http": ["tinyproxy", "-d", "-c", directory / "proxy.conf"],
        "socks5": ["microsocks", "-i", "127.0.0.1", "-p", port],
    }
    assert shutil.which(commands[kind][0]), "run tests/cluster/testcluster up, which installs it"

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Running(commands[kind]) as process:
        wait_until(is_listening, "the proxy")
        yield f"{kind}://127.0.0.1:{port}", process
        process.process.kill()
