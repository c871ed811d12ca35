"""Jobs that the API server and the CLI must both refuse, each with the words that name its fault."""

from .jobs import job_document


def _job(name="job", without=(), **spec):
    document = job_document(name, **{"image": "image:1", **spec})
    document["spec"] = {key: value for key, value in document["spec"].items() if key not in without}
    return document


BAD_JOBS = {
    "misspelt key": (_job(comand=["x"]), "comand"),
    "misspelt inner key": (_job(debug={"waitfor": [0]}), "debug.waitfor"),
    "nothing to run": (_job(without=["command", "image"]), "command is required"),
    "nothing for clients to run": (
        _job(without=["command", "image"], ranks=2, federator={"image": "x"}),
        "command is required",
    ),
    "no image": (_job(without=["image"]), "image is required"),
    "empty command": (_job(command=[]), "spec.command"),
    "command as text": (_job(command="python x.py"), "spec.command"),
    "rank that does not exist": (_job(ranks=2, debug={"waitFor": [2]}), "debug.waitFor"),
    "negative rank": (_job(debug={"waitFor": [-1]}), "debug.waitFor"),
    "too many ranks": (_job(ranks=1025), "clients.replicas"),
    "name too long": (_job("a" * 54), "metadata.name"),
    "name with a dot": (_job("a.b"), "metadata.name"),
    "name that starts with a digit": (_job("1a"), "metadata.name"),
    "path that escapes": (_job(files={"a/../../b": ""}), "spec.files"),
    "absolute path": (_job(ranks=2, clients={"files": {"/etc/passwd": ""}}), "spec.clients.files"),
    "file and directory": (_job(files={"a": "", "a/b": ""}), "spec.files"),
    "files too large": (_job(files={"a": "x" * 110_000, "b": "x" * 110_000}), "200 KiB"),
    "same port twice": (_job(masterPort=5678), "masterPort"),
    "negative backoffLimit": (_job(backoffLimit=-1), "spec.backoffLimit"),
    "recorded rank that does not exist": (_job(debug={"record": [1]}), "debug.record"),
    "unknown policy": (_job(successPolicy="Any"), "spec.successPolicy"),
    "number as a value": (_job(env=[{"name": "A", "value": 1}]), "spec.env[0].value"),
    "value and valueFrom": (_job(env=[{"name": "A", "value": "", "valueFrom": {}}]), "valueFrom"),
    "bad quantity": (_job(resources={"limits": {"memory": "4GB"}}), "resources.limits.memory"),
}
