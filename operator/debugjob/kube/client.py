"""A small async client for the Kubernetes API that speaks plain dicts.

The kubernetes package supplies credentials and TLS. Its generated API classes take two seconds to import.
"""

import asyncio
import contextlib
import json
import os
import time
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from ..api import names
from ..api.model import Json
from ..errors import UserError

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30)
_STREAM_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_WATCH_SECONDS = 300
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10)
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_MOST_IN_FLIGHT = 32
_PAGE_SIZE = 200
_RELOAD_CREDENTIALS_SECONDS = 240  # tokens from kubeconfig plugins do not refresh themselves


class ApiError(UserError):
    """A refusal by the API server; `status` is 0 when it could not be reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class ClusterChoice:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class _Context:
    name: str | None  # None inside a pod
    namespace: str | None


def resource_path(plural: str, namespace: str | None, name: str | None = None) -> str:
    root = f"/apis/{names.API_VERSION}" if plural == names.PLURAL else "/api/v1"
    return "/".join([root, *(["namespaces", namespace] if namespace else []), plural, *([name] if name else [])])


class Kube:
    host: str
    namespace: str

    def __init__(self, choice: ClusterChoice) -> None:
        self._choice = choice
        self._loaded_at = 0.0
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def __aenter__(self) -> Self:
        self._configuration, context = await self._load(self._choice.context)
        self._context = context.name
        self.host = str(self._configuration.host)
        self.namespace = self._choice.namespace or context.namespace or "default"
        # Not aiohttp's trust_env, which reads ~/.netrc for every request and fails if that holds a default login.
        url = urllib.parse.urlsplit(self.host)
        proxies = {} if urllib.request.proxy_bypass(url.netloc) else urllib.request.getproxies()
        self._proxy = self._configuration.proxy or proxies.get(url.scheme)
        self._tls = RESTClientObject(self._configuration).ssl_context
        # No connection limit: each port-forward and followed log holds one.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=self._tls))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def _load(self, context: str | None) -> tuple[Configuration, _Context]:
        self._loaded_at = time.monotonic()
        configuration, given = Configuration(), self._choice.kubeconfig
        path = given or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        found = any(os.path.exists(os.path.expanduser(part)) for part in path.split(os.pathsep))
        try:
            if not found and not given and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
                with open("/var/run/secrets/kubernetes.io/serviceaccount/namespace") as file:
                    return configuration, _Context(None, file.read().strip())
            load: Any = config.load_kube_config
            loaded = (await load(path, context, configuration, persist_config=False)).current_context
            return configuration, _Context(loaded["name"], loaded["context"].get("namespace"))
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, AttributeError) as error:
            cause = str(error).splitlines()[0] if found else "there is no such file"
            raise UserError(
                f"cannot use the kubeconfig {path}: {cause}. "
                "Choose a cluster with --kubeconfig or --context, or add --local for a local run"
            ) from None

    async def _renew_credentials(self) -> None:
        """The user may have turned kubectl to another cluster since. We stay, on the old credentials if need be."""
        with contextlib.suppress(UserError):
            configuration, _ = await self._load(self._context)
            if configuration.host == self.host:
                self._configuration = configuration

    async def _options(self, headers: dict[str, str]) -> dict[str, Any]:
        if time.monotonic() - self._loaded_at > _RELOAD_CREDENTIALS_SECONDS:
            await self._renew_credentials()
        if token := await self._configuration.get_api_key_with_prefix("BearerToken"):
            headers = {**headers, "Authorization": token}
        return {
            "headers": headers,
            "proxy": self._proxy,
            "server_hostname": self._configuration.tls_server_name,
        }

    @contextlib.contextmanager
    def _reaching_the_server(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, f"the API server answered {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "it did not answer in time"
            raise ApiError(0, f"cannot reach the cluster at {self._configuration.host}: {cause}") from None

    async def request(self, method: str, path: str, body: Json | list[Json] | None = None, **query: str) -> Json:
        """A PATCH with a list is a JSON patch; with a dict, a merge patch."""
        patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        options = await self._options({"Content-Type": f"application/{patch if method == 'PATCH' else 'json'}"})
        data = None if body is None else json.dumps(body)
        url = self._configuration.host + path
        with self._reaching_the_server():
            async with (
                self._slots,
                self._session.request(method, url, data=data, params=query, timeout=_REQUEST_TIMEOUT, **options) as got,
            ):
                await _raise_refusal(got)
                result: Json = await got.json()
                return result

    async def items(self, path: str, **query: str) -> AsyncIterator[Json]:
        """A consistent list, read by pages to bound memory."""
        while True:
            page = await self.request("GET", path, None, limit=str(_PAGE_SIZE), **query)
            for item in page["items"]:
                yield item
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def stream(self, path: str, **query: str) -> AsyncIterator[bytes]:
        options = await self._options({})
        url = self._configuration.host + path
        with self._reaching_the_server():
            async with self._session.get(url, params=query, timeout=_STREAM_TIMEOUT, **options) as response:
                await _raise_refusal(response)
                async for chunk in response.content.iter_any():
                    yield chunk

    async def changes(self, path: str, version: str, selector: str) -> AsyncIterator[Json]:
        """The metadata of each object that changes after `version`, until the watch breaks or has expired."""
        query = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_SECONDS)}
        while True:
            options = await self._options({"Accept": _ONLY_METADATA})
            query |= {"labelSelector": selector, "resourceVersion": version}
            with self._reaching_the_server():
                async with self._session.get(
                    self.host + path, params=query, timeout=_WATCH_TIMEOUT, read_bufsize=2**21, **options
                ) as response:
                    await _raise_refusal(response)
                    async for line in response.content:
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"]["code"], event["object"]["message"])
                        version = event["object"]["metadata"]["resourceVersion"]
                        yield event["object"]["metadata"]

    async def websocket(self, path: str, **query: str) -> Any:
        options = await self._options({})
        url = self._configuration.host + path
        with self._reaching_the_server():
            async with asyncio.timeout(_REQUEST_TIMEOUT.total):
                # The heartbeat keeps proxies from closing a stream during a long pause, and notices a dead one.
                return await self._session.ws_connect(
                    url, params=query, protocols=["v4.channel.k8s.io"], heartbeat=20, **options
                )


async def _raise_refusal(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    text = await response.text(errors="replace")
    try:
        message = json.loads(text)["message"]
    except (ValueError, LookupError, TypeError):
        message = text.strip()[:200]
    if response.status == 401:
        message = "the cluster did not accept your credentials; log in again"
    raise ApiError(response.status, message)
