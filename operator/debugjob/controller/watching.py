"""Notices changes to jobs' children.

Only their metadata is asked for. kopf would fetch, copy and keep each whole object, which at 1,024 ranks takes
more memory and time than all the rest.
"""

import asyncio
import logging

from ..api import names
from ..kube.client import ApiError, Kube, resource_path
from .queue import WorkQueue
from .reconciler import JobKey

log = logging.getLogger(__name__)

_REST_SECONDS = 1.0


async def watch_children(kube: Kube, plural: str, namespace: str | None, queue: WorkQueue[JobKey]) -> None:
    path = resource_path(plural, namespace)
    while True:
        try:
            page = await kube.request("GET", path, labelSelector=names.JOB_LABEL, limit="1")
            queue.add_all()  # for what happened while we did not watch
            async for metadata in kube.changes(path, page["metadata"]["resourceVersion"], names.JOB_LABEL):
                if job := metadata.get("labels", {}).get(names.JOB_LABEL):
                    queue.add(JobKey(metadata["namespace"], job))
        except ApiError as error:
            log.warning("watching %s: %s; starting again", plural, error)
            await asyncio.sleep(_REST_SECONDS)
