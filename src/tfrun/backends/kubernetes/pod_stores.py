"""A folder in a pod as a Store, through `exec`, and the pod that mounts a claim when none of the job's does."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tfrun.backends import servers
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import locate
from tfrun.backends.kubernetes.supervised.objects import await_running
from tfrun.backends.kubernetes.supervised.templates import HELPER, python_command
from tfrun.core.errors import BackendError, BadInput
from tfrun.kube import marks, pods
from tfrun.kube.client import Kube, Object
from tfrun.kube.remote import Pipe
from tfrun.runtime.storage.remote import Channel, RemoteStore
from tfrun.runtime.storage.store import Store

_IDLE_S = 6 * 3600
_IDLE = f"import os, signal, time; signal.signal(signal.SIGTERM, lambda *_: os._exit(0)); time.sleep({_IDLE_S})"
START_S = 300.0
# The Job controller adds these to a template, and refuses another Job that brings them.
_CONTROLLER_LABELS = ("controller-uid", "job-name")


def open_folder(
    kube: Kube, pod: str, python: str | None, folder: str, url: str
) -> contextlib.AbstractContextManager[Store]:
    """The server comes from this machine, so the pod needs only a Python."""
    command = python_command(python, "-c", f"import os; os.umask(0o002){servers.LOADER}", folder)
    return open_served(kube, pod, command, url, servers.sources(servers.STORE_MODULES))


@contextlib.contextmanager
def open_served(kube: Kube, pod: str, command: list[str], url: str, opening: bytes = b"") -> Iterator[Store]:
    """The store that a command serves on its stdin and stdout. It is started when needed, and again after an error."""
    lock, idle = threading.Lock(), list[Pipe]()

    @contextlib.contextmanager
    def lend() -> Iterator[Channel]:
        with lock, contextlib.ExitStack() as on_error:
            is_new = not idle
            pipe = Pipe(kube, pod, pods.CONTAINER, command) if is_new else idle.pop()
            on_error.callback(pipe.close)
            if is_new and opening:
                pipe.write(opening)
            yield Channel(pipe.read, pipe.write, f"the pod {pod}")
            on_error.pop_all()
            idle.append(pipe)

    try:
        yield RemoteStore(url, lend)
    finally:
        for pipe in idle:
            pipe.close()


@contextlib.contextmanager
def open_claim(url: str, access: Mapping[str, Any]) -> Iterator[Store]:
    """`access` is as in StoreFolder."""
    place = locate("--resume", url)
    if "template" not in access:
        raise BadInput(f"only a job on Kubernetes can read {url}. Add -b k8s, or name the job that wrote it.")
    kube = Kube.connect(access["where"])
    if kube.get("persistentvolumeclaims", place["claim"]) is None:
        raise BackendError(f"{url} cannot be reached: {kube.namespace} has no claim named {place['claim']}.")
    with contextlib.ExitStack() as stack:
        pod = access.get("pod") or stack.enter_context(_pod_on_claim(kube, place["claim"], access))
        folder = f"{layout.STORE_MOUNT}/{place['path']}"
        yield stack.enter_context(open_folder(kube, pod, access["python"], folder, place["url"]))


def claim_access(kube: Kube, supervisor: Object, python: str | None) -> dict[str, Any]:
    """What `open_claim` needs to start a helper pod: the supervisor's template, without the job's own objects."""
    template = copy.deepcopy(supervisor["spec"]["template"])
    labels = template["metadata"]["labels"]
    template["metadata"]["labels"] = {key: labels[key] for key in labels if not key.endswith(_CONTROLLER_LABELS)}
    container = template["spec"]["containers"][0]
    for holder, key in ((template["spec"], "hostname"), (template["spec"], "subdomain"), (container, "envFrom")):
        holder.pop(key, None)
    template["spec"]["volumes"], container["volumeMounts"] = [], []
    container["command"] = [pods.literal(word) for word in python_command(python, "-c", _IDLE)]
    return {"where": kube.where, "python": python, "template": template}


@contextlib.contextmanager
def _pod_on_claim(kube: Kube, claim: str, access: Mapping[str, Any]) -> Iterator[str]:
    template, part = copy.deepcopy(access["template"]), f"{HELPER}-{os.urandom(3).hex()}"
    labels = template["metadata"]["labels"]
    labels[marks.PART_LABEL] = part
    pods.add_claim(template, claim, layout.STORE_MOUNT, bool(access.get("read_only")))
    pods.keep_claims_read_only(template)
    name = f"{labels[marks.JOB_LABEL]}-{part}"
    # It removes itself if this process is killed.
    spec = {"template": template, "activeDeadlineSeconds": _IDLE_S, "ttlSecondsAfterFinished": 0}
    try:
        kube.create(pods.new_object("Job", name, labels, spec=spec))
        yield await_running(
            kube, name, labels[marks.RUN_LABEL], part, access.get("start_s", START_S), lambda text: None
        )
    finally:
        kube.delete("jobs", name)
