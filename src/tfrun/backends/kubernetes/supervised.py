"""A supervised job's objects in the cluster, and the errands that are run in its pods."""

from __future__ import annotations

import base64
import contextlib
import copy
import os
import time
from collections.abc import Iterator
from typing import Any

from tfrun.backends.base import Tell
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.templates import ERRAND, SUPERVISOR, runtime_command, secret_name
from tfrun.core.errors import BackendError
from tfrun.core.units import format_duration
from tfrun.kube import marks, pods, waiting
from tfrun.kube.client import ApiError, Kube, Object
from tfrun.kube.remote import run_in_pod
from tfrun.runtime.record import parse_document

# A pod that starts well does so within this, and is not asked why it has not.
_USUAL_START_S = 3.0
_ERRAND_START_S = 300.0
_REMOVAL_S = 60.0


class SupervisedJob:
    def __init__(self, kube: Kube, owner: Object) -> None:
        self.kube, self.owner = kube, owner
        self.name: str = owner["metadata"]["name"]
        self.about: dict[str, Any] = marks.read_about(owner) or {}
        self.run_id: str = self.about["run_id"]

    @classmethod
    def find(cls, kube: Kube, name: str) -> SupervisedJob | None:
        owner = kube.get("jobs", name)
        is_ours = owner and owner["metadata"].get("labels", {}).get(marks.PART_LABEL) == SUPERVISOR
        return cls(kube, owner) if owner and is_ours else None

    @classmethod
    def all(cls, kube: Kube) -> list[SupervisedJob]:
        return [cls(kube, owner) for owner in kube.items("jobs", f"{marks.PART_LABEL}={SUPERVISOR}")]

    def refresh(self) -> bool:
        """Return whether the job still exists."""
        owner = self.kube.get("jobs", self.name)
        if owner is None or owner["metadata"]["uid"] != self.owner["metadata"]["uid"]:
            return False
        self.owner = owner
        return True

    def items(self, resource: str, part: str, fields: str = "", most: int | None = None) -> list[Object]:
        return self.kube.items(resource, marks.selector(self.run_id, part), fields, most)

    def newest_pod(self, part: str = SUPERVISOR) -> Object | None:
        staying = [pod for pod in self.items("pods", part) if not pod["metadata"].get("deletionTimestamp")]
        return max(staying, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)

    def running_supervisor(self) -> str | None:
        pod = self.newest_pod()
        return pod["metadata"]["name"] if pod and "running" in container_state(pod) else None

    def secret(self) -> dict[str, bytes]:
        secret = self.kube.get("secrets", secret_name(self.name))
        if secret is None:
            raise BackendError(f"the Secret of {self.name} has been deleted, and its settings with it.")
        return {key: base64.b64decode(value) for key, value in secret["data"].items()}

    def document(self) -> dict[str, Any]:
        return parse_document(self.secret()[layout.JOB_KEY], f"the Secret of {self.name}")

    def errand(self, pod: str, *arguments: str, **streams: Any) -> bytes:
        command = runtime_command(self.about["python"], "errands", *arguments)
        return run_in_pod(self.kube, pod, pods.CONTAINER, command, **streams)

    def await_running(self, part: str, patience_s: float, tell: Tell, job_name: str | None = None) -> str:
        """Return the name of a pod once it has started. Raises BackendError, with the reason, if it will not."""
        started, told, pause_s = time.monotonic(), "", 0.1
        while True:
            pod, waited_s = self.newest_pod(part), time.monotonic() - started
            state = container_state(pod) if pod else {}
            is_up = pod and "running" in state and (part != SUPERVISOR or self._has_spoken(pod))
            if pod and (is_up or state.get("terminated", {}).get("exitCode") == 0):
                return str(pod["metadata"]["name"])
            wait = None
            if waited_s > _USUAL_START_S or (state and state.get("waiting", {}).get("reason") != "ContainerCreating"):
                job, pause_s = self.kube.get("jobs", job_name or self.name), 0.5
                if job is None:
                    raise BackendError(f"{self.name} was deleted while it was starting.")
                wait = waiting.pod_wait(self.kube, pod) if pod else waiting.job_wait(self.kube, job)
            if wait and wait.hopeless:
                raise BackendError(f"{self.name} cannot start: {wait}")
            if waited_s > patience_s:
                raise BackendError(
                    f"the {part}'s pod did not start in {format_duration(patience_s)}: {wait or 'no reason given.'}"
                )
            if wait and (wait.advice or str(wait)) != told:
                told = wait.advice or str(wait)
                tell(f"Waiting for the {part}'s pod: {wait}")
            time.sleep(pause_s)

    def _has_spoken(self, pod: Object) -> bool:
        """A container shows as running for a moment even if it has no Python. A supervisor starts with a header."""
        try:
            lines = self.kube.log_lines(pod["metadata"]["name"], pods.CONTAINER, limitBytes=4096)
            return any(line.startswith(b'{"type":"header"') for line in lines)
        except ApiError as error:
            if error.status in (400, 404, 500):
                return False
            raise

    @contextlib.contextmanager
    def pod_with_store(self) -> Iterator[str]:
        """A pod like the supervisor's, which mounts the job's volume, for errands after the supervisor has gone."""
        part = f"{ERRAND}-{os.urandom(3).hex()}"
        template = copy.deepcopy(self.owner["spec"]["template"])
        own = {
            key: value for key, value in template["metadata"]["labels"].items() if not key.endswith(_CONTROLLER_LABELS)
        }
        template["metadata"]["labels"] = {**own, marks.PART_LABEL: part}
        for key in ("hostname", "subdomain"):
            del template["spec"][key]
        command = runtime_command(self.about["python"], "errands", "idle")
        template["spec"]["containers"][0]["command"] = [pods.literal(word) for word in command]
        labels = {**self.owner["metadata"]["labels"], marks.PART_LABEL: part}
        metadata = {"name": f"{self.name}-{part}", "labels": labels, "ownerReferences": marks.owned_by(self.owner)}
        spec = {"template": template, "ttlSecondsAfterFinished": 0}
        try:
            self.kube.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
            yield self.await_running(part, _ERRAND_START_S, lambda text: None, f"{self.name}-{part}")
        finally:
            self.kube.delete("jobs", f"{self.name}-{part}")


# The Job controller adds these to a template, and refuses another Job that brings them.
_CONTROLLER_LABELS = ("controller-uid", "job-name")


def container_state(pod: Object) -> Object:
    """The state of a pod's own container, whatever its sidecars do: `waiting`, `running` or `terminated`."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((dict(status["state"]) for status in statuses if status["name"] == pods.CONTAINER), {})


def remove_run(kube: Kube, name: str, run_id: str) -> None:
    """Delete every object, and wait until the pods are gone, so that the name can be used again at once."""
    labels = marks.selector(run_id)
    # First, because deleting a Job gives its pods their whole grace period, which cannot be cut short after that.
    kube.delete("pods", labels=labels, grace_s=1)
    for resource in ("jobs", "secrets"):
        kube.delete(resource, labels=labels)
    if kube.items("services", labels):
        kube.delete("services", name)
    deadline = time.monotonic() + _REMOVAL_S
    while kube.items("pods", labels, most=1) and time.monotonic() < deadline:
        # Repeated, because a Job's controller may be creating a pod just as the Job goes.
        kube.delete("pods", labels=labels, grace_s=1)
        time.sleep(0.3)
