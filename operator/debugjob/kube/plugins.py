"""Runs a kubeconfig's credential plug-in as kubectl does. The library's own hides a failure, and ignores expiry."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime

from ..api.model import Json
from ..errors import UserError

_PATIENCE_SECONDS = 300  # a plug-in may wait for a login in the browser


@dataclass(frozen=True)
class Credential:
    token: str | None
    certificate: str | None
    key: str | None
    expires_at: float | None


def run_plugin(settings: Json, directory: str, cluster: Json) -> Credential:
    """`directory` is the kubeconfig's."""
    name = str(settings.get("command"))
    program = shutil.which(os.path.join(directory, name) if os.path.dirname(name) else name)
    if program is None:
        hint = " ".join(str(settings.get("installHint") or "install it, or put it on the PATH").split())
        raise UserError(f"the kubeconfig's credential plug-in {name} was not found. {hint}")
    is_interactive = settings.get("interactiveMode") != "Never" and bool(sys.stdin) and sys.stdin.isatty()
    spec = {"interactive": is_interactive, **({"cluster": cluster} if settings.get("provideClusterInfo") else {})}
    request = {"apiVersion": settings.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {str(entry["name"]): str(entry["value"]) for entry in settings.get("env") or ()}
    try:
        result = subprocess.run(
            [program, *map(str, settings.get("args") or ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else subprocess.PIPE,  # where it may ask for a login
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"cannot run the kubeconfig's credential plug-in {name}: {error}; try kubectl") from None
    if result.returncode:
        words = " ".join((result.stderr or b"").decode(errors="replace").split())[-500:]
        cause = words or f"it exited with code {result.returncode}"
        raise UserError(f"the kubeconfig's credential plug-in {name} failed: {cause}; log in again")
    return _read(result.stdout, name)


def _read(output: bytes, name: str) -> Credential:
    try:
        status = json.loads(output)["status"]
        stamp = status.get("expirationTimestamp")
        expires_at = datetime.fromisoformat(stamp).timestamp() if stamp else None
        found = Credential(
            status.get("token"), status.get("clientCertificateData"), status.get("clientKeyData"), expires_at
        )
        if found.token or (found.certificate and found.key):
            return found
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise UserError(f"the kubeconfig's credential plug-in {name} printed no credential; log in again, and try kubectl")
