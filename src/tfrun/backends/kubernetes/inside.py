"""Looking into a supervised job: questions for its supervisor, and its outputs in part."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from tfrun.backends.kubernetes import outputs, watching
from tfrun.backends.kubernetes.supervised import SupervisedJob
from tfrun.core.errors import BackendError
from tfrun.runtime import files


def ask(job: SupervisedJob, request: dict[str, Any]) -> dict[str, Any]:
    pod = job.running_supervisor()
    if pod is None:
        raise BackendError(f"the supervisor of {job.name} is not running. `tfrun why {job.name}` says why.")
    data = json.dumps(request).encode()
    return dict(json.loads(job.errand(pod, "ask", str(len(data)), stdin=[data])))


def output_sizes(job: SupervisedJob) -> dict[str, int]:
    if _in_s3(job):
        with outputs.s3_folder(job, "outputs") as s3:
            return s3.sizes()
    if os.path.isdir(outputs.kept_copy(job)):
        return files.sizes(outputs.kept_copy(job))
    with _holder(job) as pod:
        return dict(json.loads(job.errand(pod, "list_outputs"))) if pod else {}


def read_outputs(job: SupervisedJob, offsets: Mapping[str, int], destination: str) -> None:
    if _in_s3(job):
        with outputs.s3_folder(job, "outputs") as s3:
            for name, offset in offsets.items():
                with contextlib.suppress(FileNotFoundError), files.replacing(files.path_in(destination, name)) as file:
                    s3.get(name, file, offset)
        return
    if os.path.isdir(outputs.kept_copy(job)):
        files.copy_from(outputs.kept_copy(job), offsets, destination)
        return
    data = json.dumps(dict(offsets)).encode()
    with _holder(job) as pod, tempfile.TemporaryFile() as archive:
        if pod:
            job.errand(pod, "send_parts", str(len(data)), stdin=[data], stdout=archive.write)
            archive.seek(0)
            outputs.unpack(archive, destination)


def _in_s3(job: SupervisedJob) -> bool:
    return bool(job.about["store"]) and "claim" not in job.about["store"]


@contextlib.contextmanager
def _holder(job: SupervisedJob) -> Iterator[str | None]:
    """A pod that sees the outputs, or None if there are none."""
    if job.about["store"]:
        with outputs.pod_on_volume(job) as pod:
            yield pod
    else:
        yield outputs.holding_pod(job, watching.current_status(job))
