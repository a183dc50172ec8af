"""How a client reaches a supervised job's folder in its `--store`."""

from __future__ import annotations

import base64
import contextlib
import os

from tfrun.backends.base import StoreFolder
from tfrun.backends.kubernetes import pod_stores
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.locations import open_location
from tfrun.core.errors import BackendError
from tfrun.kube.client import Kube
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.job_document import JobDocument
from tfrun.runtime.storage.store import Store

_STORE_VARIABLES = ("AWS_", "S3_", "GCS_", "GS_", "GOOGLE_")


def folder_of(job: JobObjects, pod: str | None = None) -> StoreFolder:
    """For a job that has a store. A claim is read through `pod`, or else through a pod that is started for it."""
    store = job.about["store"]
    assert store
    if "claim" in store:
        access = {**pod_stores.claim_access(job.kube, job.owner, job.about["python"]), "pod": pod}
    else:
        access = {"env": {}}
        # Without the job's Secret, the caller's own keys may still do.
        with suppress(BackendError):
            access["env"] = store_variables(job.kube, job.document())
    return StoreFolder(store["url"], job.run_id, job.about["created_at"], access)


def open_record(
    folder: StoreFolder, pod_wait_s: float = pod_stores.START_S
) -> contextlib.AbstractContextManager[Store]:
    return open_location(folder.url, {**folder.access, "read_only": True, "start_s": pod_wait_s})


def store_variables(kube: Kube, document: JobDocument) -> dict[str, str]:
    """The job's variables that say how to reach S3."""
    env: dict[str, str] = {}
    for secret in document["submitted"]["settings"].get("secret", ()):
        found = None if secret["path"] else kube.get("secrets", secret["name"])
        data = (found or {}).get("data", {})
        env.update({key: os.fsdecode(base64.b64decode(value)) for key, value in data.items()})
    env.update(document["spec"]["roles"][0]["env"])
    return {name: value for name, value in env.items() if name.startswith(_STORE_VARIABLES)}
