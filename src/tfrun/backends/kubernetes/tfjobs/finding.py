"""Finding TFJobs and their pods. A kind that is not installed, or not for this user to see, has no jobs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from tfrun.config.backends import KUBERNETES
from tfrun.config.tfjob.reader import read_tfjob
from tfrun.core.cluster import index_of, role_of, task_name
from tfrun.core.errors import BadInput
from tfrun.core.ledger import PENDING, UNKNOWN
from tfrun.core.status import STOPPED, JobStatus, TaskStatus
from tfrun.kube import tfjobs
from tfrun.kube.client import Kube, Object, api_path, pages, unless_status
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import UnreadableRecord

# Kubeflow's other kinds of job have the same label for their name.
ALL_PODS = f"{tfjobs.OPERATOR_LABEL}={tfjobs.OPERATOR_NAME}"
_PAGE = 200


def find(kube: Kube, name: str) -> Object | None:
    for version, resource in tfjobs.RESOURCES:
        with unless_status(403, 404):
            return kube.call("GET", api_path(version, resource, kube.namespace, name))
    return None


def find_all(kube: Kube) -> Iterator[Object]:
    for version, resource in tfjobs.RESOURCES:
        with unless_status(403, 404):
            for page in pages(kube, api_path(version, resource, kube.namespace), {"limit": _PAGE}):
                yield from page["items"]


def again(kube: Kube, tfjob: Object) -> Object | None:
    """The same job as it is now, and never another that has taken its name."""
    with unless_status(404):
        found = kube.call("GET", tfjobs.path_of(tfjob))
        return found if found["metadata"]["uid"] == tfjob["metadata"]["uid"] else None
    return None


def pod_labels(tfjob: Object) -> str:
    return f"{ALL_PODS},{tfjobs.JOB_NAME_LABEL}={tfjob['metadata']['name']}"


def owns(tfjob: Object, pod: Object) -> bool:
    return any(owner["uid"] == tfjob["metadata"]["uid"] for owner in pod["metadata"].get("ownerReferences", ()))


def task_pods(tfjob: Object, pods: list[Object]) -> dict[str, Object]:
    return {tfjobs.task_of(pod): pod for pod in pods if tfjobs.task_of(pod) and owns(tfjob, pod)}


def reported(tfjob: Object) -> JobStatus:
    try:
        return tfjobs.status_of(tfjob, time.time())
    except UnreadableRecord as error:
        return JobStatus(tfjob["metadata"]["name"], KUBERNETES, UNKNOWN, detail=str(error))


def with_tasks(status: JobStatus, tfjob: Object, pods: dict[str, Object]) -> JobStatus:
    """Add the tasks if it names none, as when Kubeflow's operator wrote it, or no operator has written it yet."""
    if status.tasks:
        return status
    names = list(pods)
    with suppress(BadInput):
        spec = {key: value for key, value in tfjob["spec"].items() if value != {}}
        counts = read_tfjob({**tfjob, "spec": spec}, status.name).counts
        names = [task_name(role, index) for role, count in counts.items() for index in range(count)]

    def state(task: str) -> str:
        return str(pods[task]["status"]["phase"]) if task in pods else STOPPED if status.ended else PENDING

    return replace(status, tasks=tuple(TaskStatus(name, role_of(name), index_of(name), state(name)) for name in names))
