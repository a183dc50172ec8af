"""Reaching what a supervised job has stored: in its supervisor, on a volume, or in S3."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from typing import IO

from tfrun.backends import home
from tfrun.backends.kubernetes import watching
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.pod.keeping import S3_LOGS
from tfrun.backends.kubernetes.supervised import SupervisedJob
from tfrun.core.errors import BackendError, TfrunError
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration
from tfrun.formats.options import KUBERNETES
from tfrun.packing.folders import copy_folder
from tfrun.packing.progress import progress_bar
from tfrun.runtime import files
from tfrun.runtime.s3 import S3Store
from tfrun.runtime.stores import StoreError

_HELD = "outputs are held"


def fetch(job: SupervisedJob, destination: str, only: str | None) -> None:
    store, status = job.about["store"], watching.current_status(job)
    os.makedirs(destination, exist_ok=True)
    if store and "claim" not in store:
        with s3_folder(job, "outputs") as s3:
            for name in s3.versions():
                if only in (None, name):
                    with (
                        contextlib.suppress(FileNotFoundError),
                        files.replacing(files.path_in(destination, name)) as file,
                    ):
                        s3.get(name, file)
        return
    if store:
        with pod_on_volume(job) as pod:
            _copy_out(job, pod, destination, only)
        return
    if only is None and os.path.isdir(kept_copy(job)):
        copy_folder(kept_copy(job), destination)
    elif pod_name := holding_pod(job, status):
        _copy_out(job, pod_name, destination, only, keep_copy=status.ended and only is None)


def holding_pod(job: SupervisedJob, status: JobStatus) -> str | None:
    """The supervisor's pod, for a job with no store. None if the job has ended with no outputs."""
    if watching.OUTPUTS_LOST in status.note:
        raise BackendError(f"the outputs of {job.name} went with its supervisor's pod. A --store keeps them next time.")
    if status.ended and _HELD not in status.note and job.about["keep_s"]:
        return None
    pod_name = job.running_supervisor()
    if pod_name is None and not status.ended:
        raise BackendError(f"the supervisor of {job.name}, which holds its outputs, is not running. Try again soon.")
    if pod_name is None:
        raise BackendError(
            f"the outputs of {job.name} are no longer held. With no --store they stay until someone fetches them, "
            f"for at most {format_duration(job.about['keep_s'])} (--keep)."
        )
    return pod_name


def release(job: SupervisedJob, only: str | None) -> None:
    pod = job.running_supervisor() if job.about["store"] is None and watching.closed_status(job) else None
    if pod and (only or os.path.isdir(kept_copy(job))):
        # The supervisor may exit before it has answered.
        with contextlib.suppress(BackendError):
            job.errand(pod, "fetched", only or "")


def stored_log(job: SupervisedJob) -> Iterator[bytes]:
    """The lines of the fullest copy of the log. Raises BackendError if there is none."""
    store = job.about["store"]
    if store and "claim" not in store:
        with s3_folder(job, S3_LOGS) as s3:
            for name in sorted(s3.versions()):
                part = io.BytesIO()
                s3.get(name, part)
                yield from part.getvalue().splitlines()
        return
    with contextlib.ExitStack() as stack:
        pod = stack.enter_context(pod_on_volume(job)) if store else job.running_supervisor()
        if pod is None:
            raise BackendError(f"{job.name} has no store, and its supervisor has exited.")
        file = stack.enter_context(tempfile.TemporaryFile())
        job.errand(pod, "send_log", stdout=file.write)
        file.seek(0)
        yield from file


def remove_store(job: SupervisedJob) -> None:
    """Remove the job's folder from its store, if this very run made it."""
    store = job.about["store"]
    if store and "claim" in store:
        if job.kube.get("persistentvolumeclaims", store["claim"]):
            with job.pod_with_store() as pod:
                job.errand(pod, "remove_store")
    elif store:
        with s3_folder(job, "") as s3, contextlib.suppress(FileNotFoundError):
            owner = io.BytesIO()
            s3.get(layout.OWNER_FILE, owner)
            if owner.getvalue() == job.run_id.encode():
                # The mark goes last, so that a removal which is cut short can be finished.
                for name in sorted(s3.versions(), key=lambda name: name == layout.OWNER_FILE):
                    s3.remove(name)


@contextlib.contextmanager
def pod_on_volume(job: SupervisedJob) -> Iterator[str]:
    running = None if watching.closed_status(job) else job.running_supervisor()
    with contextlib.nullcontext(running) if running else job.pod_with_store() as pod:
        yield pod


def _copy_out(job: SupervisedJob, pod: str, destination: str, only: str | None, keep_copy: bool = False) -> None:
    with tempfile.TemporaryFile(dir=destination) as archive, progress_bar("Fetching", None) as advance:
        job.errand(pod, "send_outputs", only or "", stdout=lambda data: advance(archive.write(data)))
        archive.seek(0)
        unpack(archive, destination)
        if keep_copy:
            archive.seek(0)
            _keep_copy(job, archive)


def kept_copy(job: SupervisedJob) -> str:
    return os.path.join(home.job_dir(job.name), f"outputs-{job.run_id}")


def _keep_copy(job: SupervisedJob, archive: IO[bytes]) -> None:
    """The supervisor is about to let the outputs go. This copy serves a second `fetch`, and `--resume`."""
    partial = f"{kept_copy(job)}.{os.getpid()}"
    with contextlib.suppress(OSError, TfrunError):
        if home.job_document(job.name) is None:
            home.remember(job.name, KUBERNETES, job.kube.where, os.getcwd())
        unpack(archive, partial)
        os.rename(partial, kept_copy(job))
    shutil.rmtree(partial, ignore_errors=True)


def unpack(archive: IO[bytes], destination: str) -> None:
    try:
        files.unpack(archive, destination)
    except (tarfile.TarError, ValueError) as error:
        raise BackendError(f"what came from the cluster cannot be unpacked: {error}. Try again.") from error


@contextlib.contextmanager
def s3_folder(job: SupervisedJob, folder: str) -> Iterator[S3Store]:
    """With the keys that the job itself was given."""
    document = job.document()
    env: dict[str, str] = {}
    for secret in document["submitted"]["settings"].get("secret", ()):
        found = None if secret["path"] else job.kube.get("secrets", secret["name"])
        env.update(
            {
                key: base64.b64decode(value).decode(errors="replace")
                for key, value in (found or {}).get("data", {}).items()
            }
        )
    env.update(document["spec"]["roles"][0]["env"])
    if not {"AWS_ACCESS_KEY_ID", "S3_ACCESS_KEY"} & set(env):
        # Its pods got them in some other way, such as a pod file.
        env = {**os.environ, **env}
    # A file that the job names is in its pods, not here.
    env["AWS_CA_BUNDLE"] = os.environ.get("AWS_CA_BUNDLE", "")
    try:
        yield S3Store(f"{job.about['store']['url']}/{folder}", env)
    except (StoreError, ValueError) as error:
        raise BackendError(str(error)) from error
