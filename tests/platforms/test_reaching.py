"""Credentials, certificates and proxies of managed clusters, against stand-in servers on loopback."""

import asyncio
import contextlib
import json
import socket
import ssl
import subprocess
import threading
import time
from datetime import UTC, datetime

import pytest
from aiohttp import web

from debugjob.checkup import doctor, probe
from debugjob.errors import UserError
from debugjob.kube.client import ClusterChoice, Kube
from debugjob.kube.proxies import proxy_for
from debugjob.targets.target import may_pass
from tests.support.commands import free_port, wait_until
from tests.support.fronts import issue, plugin_user


def write_config(path, user, **cluster):
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }
    path.write_text(json.dumps(config))
    return str(path)


@contextlib.asynccontextmanager
async def serving(handler, host="127.0.0.1", tls=None):
    port, runner = free_port(), web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, host, port, ssl_context=tls).start()
    try:
        yield f"http{'s' * bool(tls)}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        await runner.cleanup()


class Gate:
    def __init__(self):
        self.valid, self.refused = "first", 0

    async def __call__(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.valid}":
            self.refused += 1
            return web.json_response({"message": "Unauthorized"}, status=401)
        if request.path == "/stream":
            await (websocket := web.WebSocketResponse(protocols=["v4.channel.k8s.io"])).prepare(request)
            return websocket
        return web.json_response(dict(request.headers))


def with_plugin(directory, use, **settings):
    async def run():
        gate = Gate()
        async with serving(gate) as server:
            path = write_config(directory / "config", plugin_user(directory, **settings), server=server)
            async with Kube(ClusterChoice(path)) as kube:
                return await use(kube, gate)

    return asyncio.run(run())


def test_a_refused_token_is_renewed_once_for_all_requests_and_for_streams(tmp_path):
    async def use(kube, gate):
        gate.valid = "second"
        issue(tmp_path, token="second")
        await asyncio.gather(*(kube.request("GET", "/version") for _ in range(10)))
        gate.valid = "third"
        issue(tmp_path, token="third")
        await (await kube.websocket("/stream")).close()

    issue(tmp_path, token="first")
    with_plugin(tmp_path, use)
    assert len((tmp_path / "calls").read_text().splitlines()) == 3


def test_a_token_is_renewed_as_it_expires_and_no_sooner(tmp_path, monkeypatch):
    now = time.time()

    async def use(kube, gate):
        issue(tmp_path, token="second")
        for token, seconds in (("first", 3500), ("second", 3596)):
            gate.valid = token
            monkeypatch.setattr("time.time", lambda seconds=seconds: now + seconds)
            await kube.request("GET", "/version")
        return gate.refused

    issue(tmp_path, token="first", expirationTimestamp=datetime.fromtimestamp(now + 3600, UTC).isoformat())
    assert with_plugin(tmp_path, use, provideClusterInfo=True) == 0
    assert json.loads((tmp_path / "calls").read_text().splitlines()[0])["spec"]["cluster"]["server"].startswith("http")


def test_a_session_waits_for_a_login_that_has_lapsed(tmp_path):
    async def use(kube, gate):
        await kube.request("GET", "/version")
        gate.valid = "second"
        (tmp_path / "token").unlink()
        with pytest.raises(UserError, match="your login has lapsed") as refusal:
            await kube.request("GET", "/version")
        return refusal.value

    issue(tmp_path, token="first")
    assert may_pass(with_plugin(tmp_path, use))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "failed: your login has lapsed"),
        ({"command": "no-such-plugin", "installHint": "Run: get it"}, "no-such-plugin was not found. Run: get it"),
        ({"args": ["-c", "print('{}')"]}, "printed no credential"),
    ],
)
def test_a_plugin_that_fails_is_named(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        with_plugin(tmp_path, None, **settings)


def test_an_old_authority_a_plugins_certificate_and_ipv6(tmp_path, monkeypatch):
    """Python 3.13 refuses a certificate with no key identifier; the flag makes any Python as strict."""
    bare = "subjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n"
    (tmp_path / "ca.ext").write_text(f"{bare}basicConstraints=CA:TRUE\n")
    (tmp_path / "leaf.ext").write_text(f"{bare}subjectAltName=IP:::1\n")
    request = "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {0}.key -out {0}.csr -subj /CN={0}"
    for words in (
        *(request.format(name) for name in ("ca", "leaf")),
        "x509 -req -in ca.csr -signkey ca.key -extfile ca.ext -out ca.crt",
        "x509 -req -in leaf.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile leaf.ext -out leaf.crt",
    ):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.crt")
    tls.load_cert_chain(tmp_path / "leaf.crt", tmp_path / "leaf.key")
    tls.verify_mode, tls.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr("ssl.create_default_context", strict)
    certificate, key = ((tmp_path / f"leaf.{kind}").read_text() for kind in ("crt", "key"))
    issue(tmp_path, clientCertificateData=certificate, clientKeyData=key)

    async def greet(request):
        return web.json_response({"as": request.headers["Impersonate-User"]})

    async def ask():
        async with serving(greet, "::1", tls) as server:
            user, trust = {**plugin_user(tmp_path), "as": "ada"}, {"certificate-authority": "ca.crt"}
            async with Kube(ClusterChoice(write_config(tmp_path / "config", user, server=server, **trust))) as kube:
                return await kube.request("GET", "/version")

    assert asyncio.run(ask()) == {"as": "ada"}


def test_the_first_kubeconfig_names_the_context(tmp_path):
    first = write_config(tmp_path / "first", {"token": "x"}, server="http://127.0.0.1:1")
    (tmp_path / "second").write_text((tmp_path / "first").read_text().replace("test", "other").replace(":1", ":2"))

    async def host():
        async with Kube(ClusterChoice(f"{first}:{tmp_path / 'second'}")) as kube:
            return kube.host

    assert asyncio.run(host()) == "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_proxied"),
    [
        ("https://10.1.2.3", "", True),
        ("https://10.1.2.3", "example.test, 10.0.0.0/8", False),
        ("https://10.1.2.3", "10.1.2.3:6443", True),
        ("https://[fd00::1]:6443", "fd00::/8", False),
        ("https://api.example.test", "example.test", False),
        ("https://api.example.test", "*.example.test:443", False),
        ("https://example.test", ".example.test", True),
        ("https://myexample.test", "example.test", True),
        ("https://api.example.test", "*", False),
        ("https://127.0.0.1:6443", "", False),
    ],
)
def test_proxies_are_chosen_as_go_chooses(server, no_proxy, is_proxied):
    chosen = proxy_for(server, None, {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy})
    assert chosen == ("http://proxy.test:3128" if is_proxied else None)


def test_the_doctor_leaves_the_uid_to_openshift():
    class OpenShift:
        async def request(self, *_):
            return {"groups": [{"name": "security.openshift.io"}]}

    is_assigned = asyncio.run(doctor._assigns_users(OpenShift()))
    assert "runAsUser" not in str(doctor._probe_job("image", 0, 10, is_assigned).to_json())
    assert "runAsUser" in str(doctor._probe_job("image", 0, 10, False).to_json())


def test_the_doctors_probe_answers_on_ipv6():
    port = free_port()
    threading.Thread(target=probe.serve, args=[port], daemon=True).start()

    def answer():
        with contextlib.suppress(OSError), socket.create_connection(("::1", port)) as connection:
            return connection.recv(5)

    assert wait_until(answer) == b"probe"
    assert probe.address_of("::1") == "::1"
