"""Real editors with the files that `debugjob ide` writes. They are not project dependencies, so this is no test.

    NVIM_DAP=CHECKOUT python -m tests.editors.check neovim
    NODE_PATH=WITH_PLAYWRIGHT_CORE python -m tests.editors.check vscode docs/session.png

It needs nvim, or code-server, chromium and node 22 or newer, on the PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import ROOT, Running, debugjob, free_port, line_of, wait_until
from tests.support.jobs import LocalRun, write_job

HERE = Path(__file__).parent
# Stands in for the Python Debugger extension, which for an attach only connects to the port.
MANIFEST = {
    "name": "debugpy",
    "publisher": "test",
    "version": "1.0.0",
    "engines": {"vscode": "^1.80.0"},
    "main": "main.js",
    "activationEvents": ["*"],
    "contributes": {"debuggers": [{"type": "debugpy", "label": "Python"}], "breakpoints": [{"language": "python"}]},
}
EXTENSION = """const vscode = require("vscode");
exports.activate = () => {
  vscode.debug.registerDebugAdapterDescriptorFactory("debugpy", {
    createDebugAdapterDescriptor: ({ configuration: { connect } }) =>
      new vscode.DebugAdapterServer(connect.port, connect.host),
  });
  vscode.window.setStatusBarMessage("debugpy is ready", 5000);
};"""
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Dark Modern",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "editor.minimap.enabled": False,
    "telemetry.telemetryLevel": "off",
    "chat.disableAIFeatures": True,
}


def neovim(directory):
    def drive(choice):
        command = ["nvim", "--headless", "--clean", "-l", HERE / "neovim.lua"]
        result = subprocess.run(
            command, cwd=directory, env={**os.environ, "CHOICE": choice}, capture_output=True, text=True
        )
        print(choice, result.stderr, sep="\n")
        assert all(text in result.stderr for text in ("stopped at 11", "0-2: (1, 0.31)", "3: (1, nan)"))

    file = write_job(directory, "stepping.py", "python", ranks=4, wait=True)
    (directory / "cue-go").touch()
    debugjob("ide", "nvim", file.name, cwd=directory)
    with LocalRun(file) as job:
        job.port()
        drive("job: attach")
    drive("job: launch locally")


def vscode(directory, picture):
    project, data, port = shutil.copytree(ROOT / "examples/ddp", directory / "ddp"), directory / "data", free_port()
    for path, text in {
        "extensions/test.debugpy-1.0.0/package.json": json.dumps(MANIFEST),
        "extensions/test.debugpy-1.0.0/main.js": EXTENSION,
        "User/settings.json": json.dumps(SETTINGS),
    }.items():
        (data / path).parent.mkdir(parents=True, exist_ok=True)
        (data / path).write_text(text)
    debugjob("ide", "vscode", "debugjob.yaml", "--port", free_port(5), cwd=project)
    flags = ["--auth=none", f"--bind-addr=127.0.0.1:{port}", f"--user-data-dir={data}", f"--config={data}/config.yaml"]
    flags += [
        f"--extensions-dir={data}/extensions",
        "--disable-telemetry",
        "--disable-update-check",
        "--disable-workspace-trust",
    ]

    def drive(configuration, picture):
        line = line_of(project / "train.py", "a good line for a breakpoint")
        page = [f"http://127.0.0.1:{port}/?folder={project}", shutil.which("chromium")]
        command = ["node", HERE / "vscode.js", *page, str(line), configuration, picture]
        shown = subprocess.check_output(command, text=True)
        print(configuration, shown, sep="\n")
        assert all(text in shown for text in ("paused threads: 4", "0-3: 1\n", "0-3: 4 tensors"))

    with Running(["code-server", *flags], env={**os.environ, "EXTENSIONS_GALLERY": "{}"}) as server:
        server.expect("listening")
        with LocalRun(project / "debugjob.yaml", "--wait") as job:
            drive("ddp: attach", picture)
            assert job.finish() == 0
        drive("ddp: launch locally", directory / "launched.png")
        wait_until(lambda: "Failed" in debugjob("status", "--local", "ddp").stdout, "quitting to end the job")


if __name__ == "__main__":
    Running.is_quiet = True
    with tempfile.TemporaryDirectory(prefix="dj-", dir="/tmp") as root:
        os.environ["DEBUGJOB_RUNS_DIR"] = f"{root}/runs"
        {"neovim": neovim, "vscode": vscode}[sys.argv[1]](Path(root), *sys.argv[2:])
