"""The operator's process. kopf watches the jobs; its handler only puts them on our queue.

Event handlers make kopf write nothing: no finalizers, and no annotations holding a copy of the spec.
"""

import asyncio
import json
import logging
import os
from typing import Any

import kopf
import prometheus_client

from ..api import names
from ..kube.client import ClusterChoice, Kube
from ..manifests.injection import SidecarConfig
from .reconciler import JobKey, Reconciler
from .watching import watch_children

_CHILDREN = ("pods", "services", "configmaps")


def _handlers(reconciler: Reconciler) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_with_service_account)

    async def job_changed(namespace: str | None, name: str, **_: Any) -> None:
        reconciler.queue.add(JobKey(str(namespace), name))

    kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)(job_changed)
    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need the right to watch namespaces and CRDs
    settings.posting.enabled = False
    return settings


async def _operate() -> None:
    sidecar = SidecarConfig(**json.loads(os.environ["DEBUGJOB_SIDECAR"]))
    namespace = os.environ.get("DEBUGJOB_NAMESPACE")
    ip = os.environ["POD_IP"]
    prometheus_client.start_http_server(9090, "::" if ":" in ip else "0.0.0.0")  # also for a port-forward
    async with Kube(ClusterChoice()) as kube, asyncio.TaskGroup() as tasks:
        reconciler = Reconciler(kube, sidecar)
        watches = [tasks.create_task(watch_children(kube, kind, namespace, reconciler.queue)) for kind in _CHILDREN]
        try:
            await kopf.operator(
                registry=_handlers(reconciler),
                settings=_settings(),
                standalone=True,
                clusterwide=not namespace,
                namespaces=[namespace] if namespace else [],
                liveness_endpoint=f"http://[{ip}]:8080/healthz" if ":" in ip else f"http://{ip}:8080/healthz",
            )
        finally:
            for watch in watches:
                watch.cancel()
            await reconciler.queue.close()


if __name__ == "__main__":
    kopf.configure(log_format=kopf.LogFormat.JSON)
    for chatty in ("kopf.objects", "aiohttp.access"):  # a line for each event and each probe
        logging.getLogger(chatty).setLevel(logging.WARNING)
    asyncio.run(_operate())
