"""The API client against a stand-in server, for what a real one does not do on demand."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from debugjob.api.load import parse_job
from debugjob.controller.queue import WorkQueue
from debugjob.controller.reconciler import JobKey
from debugjob.controller.watching import watch_children
from debugjob.errors import UserError
from debugjob.kube.client import ClusterChoice, Kube
from debugjob.targets.cluster import ClusterTarget
from tests.support.commands import free_port
from tests.support.jobs import job_document


@contextlib.asynccontextmanager
async def client_of(handler, directory, port, server_port):
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server_port}"}}],
        "users": [{"name": "test", "user": {"token": "secret"}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        async with asyncio.timeout(20), Kube(ClusterChoice(str(directory / "kubeconfig"))) as kube:
            yield kube
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("is_proxied", [False, True])
def test_the_proxy_variables_count_and_a_netrc_does_not(tmp_path, monkeypatch, is_proxied):
    port, unused = free_port(), free_port()
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port if is_proxied else unused}")
    monkeypatch.setenv("no_proxy", "" if is_proxied else "127.0.0.1")

    async def echo(request):
        return web.json_response({"login": request.headers["Authorization"]})

    async def ask():
        async with client_of(echo, tmp_path, port, unused if is_proxied else port) as kube:
            return await kube.request("GET", "/version")

    assert asyncio.run(ask()) == {"login": "Bearer secret"}


def test_a_watch_resumes_where_it_ended_and_rechecks_every_job_once_it_has_expired(tmp_path):
    labels = {"debugjob.dev/job": "job"}
    child = {"namespace": "team", "resourceVersion": "8", "labels": labels, "annotations": {"a": "x" * 250_000}}
    events = {
        "7": {"type": "ADDED", "object": {"metadata": child}},
        "8": {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        "9": {"type": "ERROR", "object": {"code": 410, "message": "too old"}},
    }
    listed, watched, port = iter(["7", "20"]), [], free_port()

    async def serve(request):
        assert request.query["labelSelector"] == "debugjob.dev/job"
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": next(listed)}})
        watched.append(request.query["resourceVersion"])
        if watched[-1] not in events:
            await asyncio.Future()
        return web.Response(text=json.dumps(events[watched[-1]]) + "\n")

    async def two_passes():
        passes = asyncio.Queue()

        async def work(key):
            passes.put_nowait(key)
            return 3600

        async with client_of(serve, tmp_path, port, port) as kube:
            watch = asyncio.create_task(watch_children(kube, "pods", None, WorkQueue(work)))
            keys = [await passes.get(), await passes.get()]
            watch.cancel()
            return keys

    assert asyncio.run(two_passes()) == [JobKey("team", "job")] * 2
    assert watched[:3] == ["7", "8", "9"]


@pytest.mark.parametrize(
    ("change", "token"),
    [
        (lambda config: config.update({"current-context": "other"}), "renewed"),
        (lambda config: config["contexts"][0]["context"].update(namespace="other"), "renewed"),
        (lambda config: config["contexts"][0]["context"].update(cluster="other"), "secret"),
        (lambda config: config["contexts"].pop(0), "secret"),
    ],
    ids=["use-context", "another namespace", "the same name for another cluster", "the context is deleted"],
)
def test_a_client_stays_on_its_cluster_whatever_kubectl_is_turned_to(tmp_path, monkeypatch, change, token):
    port, file = free_port(), tmp_path / "kubeconfig"
    monkeypatch.setattr("debugjob.kube.access.RELOAD_SECONDS", -1)

    async def echo(request):
        return web.json_response({"login": request.headers["Authorization"]})

    async def ask_after_the_change():
        async with client_of(echo, tmp_path, port, port) as kube:
            config = json.loads(file.read_text().replace("secret", "renewed"))
            config["clusters"].append({"name": "other", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}})
            config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "test"}})
            change(config)
            file.write_text(json.dumps(config))
            return await kube.request("GET", "/version"), kube.namespace

    assert asyncio.run(ask_after_the_change()) == ({"login": f"Bearer {token}"}, "default")


def test_a_job_with_fields_of_a_later_release_is_read_and_recreated_whole(tmp_path):
    document = job_document(ranks=2, debug={"probes": "On", "holdSeconds": 7}, newer={"a": 1})
    jobs, port = [document], free_port()

    async def serve(request):
        if request.method == "POST":
            jobs.append(await request.json())
        if not jobs:
            return web.json_response({"message": "job not found"}, status=404)
        job = jobs.pop() if request.method == "DELETE" else jobs[0]
        return web.json_response({**job, "metadata": {"name": "job", "creationTimestamp": "2030-01-01T00:00:00Z"}})

    async def read_and_recreate():
        async with client_of(serve, tmp_path, port, port) as kube:
            target = ClusterTarget(kube, "job")
            await target.recreate()
            return (await target.read()).job

    assert asyncio.run(read_and_recreate()).spec.debug.hold_seconds == 7
    assert jobs == [document]
    assert jobs[0] is not document
    with pytest.raises(UserError, match=r"spec\.debug\.probes: unknown field"):  # in a file, it may be a typo
        parse_job(document, "job.yaml")
