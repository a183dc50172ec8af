"""Taking, making and ending holds. A hold belongs to the run that its Service selects."""

from __future__ import annotations

import base64
import json
from functools import cached_property

from tfrun.backends.base import Tell
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import job_state, templates
from tfrun.backends.kubernetes.supervised.hold_objects import (
    KEY_LABEL,
    SECONDS_ANNOTATION,
    SHAPE_ANNOTATION,
    HoldObjects,
)
from tfrun.backends.kubernetes.supervised.objects import JobObjects, end_of, remove_run
from tfrun.backends.kubernetes.supervised.templates import SUPERVISOR
from tfrun.core.errors import BackendError
from tfrun.kube import marks, network_policy, pods
from tfrun.kube.client import Kube, Object, unless_status
from tfrun.kube.remote import run_in_pod
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HOLD_FILE, Access
from tfrun.runtime.retry import Backoff

# The last job's agents may still be leaving.
_HANDOVER_S = 3.0
# A hold with less time left might end before the new supervisor has started.
_LEAST_LEFT_S = 30.0
_CREATING_S = 120
# Their addresses take room in the job's Secret. The rest find the supervisor through the Service.
_MOST_KNOCKED = 64


class Hold:
    def __init__(self, kube: Kube, owner: Object) -> None:
        self._kube, self._owner = kube, owner
        self.id: str = owner["metadata"]["labels"][marks.RUN_LABEL]
        self.shape: str = owner["metadata"]["annotations"][SHAPE_ANNOTATION]
        # The hash of the code's archive that its pods have, once `take` has looked.
        self.code = ""

    @classmethod
    def all(cls, kube: Kube, key: str) -> list[Hold]:
        return [cls(kube, owner) for owner in kube.items("jobs", f"{KEY_LABEL}={key}") if not end_of(owner)]

    def left_s(self) -> float | None:
        state, left_s = self._look()
        if left_s is None or not state or state["finished"] != self._run_id:
            return self._seconds
        return left_s if left_s > 0 else None

    def take(self, run_id: str, seconds: float) -> Access | None:
        """Return None if another job has it, or it is about to end."""
        for is_last in Backoff(0.1, timeout_s=_HANDOVER_S):
            state, left_s = self._look()
            if state and left_s is not None and state["finished"] == self._run_id:
                break
            if is_last or self._is_in_use():
                return None
        assert state and left_s is not None
        secret = self._kube.get("secrets", templates.secret_name(layout.hold_name(self.id), self.id))
        if not (secret and self._service) or left_s < min(_LEAST_LEFT_S, self._seconds / 2):
            return None
        # With the version, so that of two clients only one succeeds.
        metadata = {"resourceVersion": self._service["metadata"]["resourceVersion"], **_with_seconds(seconds)}
        with unless_status(409):
            changes = {"metadata": metadata, "spec": {"selector": {marks.RUN_LABEL: run_id}}}
            self._kube.patch("services", layout.supervisor_service(self.id), changes)
            self.code, kept = state["code"], json.loads(base64.b64decode(secret["data"][HOLD_FILE]))
            found = self._kube.items("pods", marks.selector(self.id), "status.phase=Running", _MOST_KNOCKED)
            ips = [pod["status"]["podIP"] for pod in found]
            return {"id": self.id, "secret": kept["secret"], "certificate": kept["certificate"], "ips": ips}
        return None

    def end(self) -> None:
        """Remove the hold. If a job is using it, that job goes on, and the pods leave when it ends."""
        vars(self).pop("_service", None)
        if not self._is_in_use():
            remove_run(self._kube, self.id)
            return
        self._kube.patch("jobs", self._owner["metadata"]["name"], {"metadata": {"labels": {KEY_LABEL: None}}})
        self._run_in_pod('echo "$1" > "$0"', layout.LAST_RUN_FILE, self._run_id)

    @cached_property
    def _service(self) -> Object | None:
        return self._kube.get("services", layout.supervisor_service(self.id))

    @property
    def _run_id(self) -> str:
        return str(self._service["spec"]["selector"][marks.RUN_LABEL]) if self._service else ""

    @property
    def _seconds(self) -> float:
        return float(self._service["metadata"]["annotations"][SECONDS_ANNOTATION]) if self._service else 0.0

    def _is_in_use(self) -> bool:
        owners = self._kube.items("jobs", marks.selector(self._run_id, SUPERVISOR)) if self._run_id else []
        return any(not job_state.verdict_of(JobObjects(self._kube, owner)).ended for owner in owners)

    def _look(self) -> tuple[layout.HoldState | None, float | None]:
        """What one of its pods says, and the time left by that pod's own clock."""
        now, _, text = self._run_in_pod('date +%s && cat "$0"', layout.HOLD_STATE_FILE).partition(b"\n")
        state = json.loads(text) if text else None
        return state, state and state["leaves_at"] and state["leaves_at"] - int(now) - 1

    def _run_in_pod(self, script: str, *arguments: str) -> bytes:
        own = f"batch.kubernetes.io/controller-uid={self._owner['metadata']['uid']}"
        for pod in self._kube.items("pods", own, "status.phase=Running", most=1):
            with suppress(BackendError):
                command = ["/bin/sh", "-c", script, *arguments]
                return run_in_pod(self._kube, pod["metadata"]["name"], pods.CONTAINER, command, quiet_s=15)
        return b""


def take_or_create(kube: Kube, wanted: HoldObjects, job: layout.PodDocument, tell: Tell) -> str:
    """Give the job a hold, and say so in its document. Return the hash of the code's archive that the pods have."""
    assert job["hold"]
    terms, run_id = job["hold"], job["run_id"]
    shape = wanted.shape(run_id, [_version_of(kube, *source) for source in wanted.sources()])
    for hold in Hold.all(kube, terms["key"]):
        if hold.shape == shape and (access := hold.take(run_id, terms["seconds"])):
            job["held"] = access
            return hold.code
        hold.end()
    job["held"] = wanted.access
    first, *others = wanted.objects
    first["metadata"]["annotations"] = {SHAPE_ANNOTATION: shape}
    # The deadline is lifted last, so what a killed client has made removes itself.
    owner = kube.create({**first, "spec": {**first["spec"], "activeDeadlineSeconds": _CREATING_S}})
    for each in others:
        if each["metadata"]["name"] == layout.supervisor_service(wanted.access["id"]):
            each["metadata"].update(_with_seconds(terms["seconds"]))
        network_policy.create_owned(kube, each, owner, tell)
    kube.patch("jobs", first["metadata"]["name"], {"spec": {"activeDeadlineSeconds": None}})
    return ""


def _version_of(kube: Kube, resource: str, name: str) -> str:
    with unless_status(403):
        found = kube.get(resource, name)
        return str(found["metadata"]["resourceVersion"]) if found else ""
    return ""


def _with_seconds(seconds: float) -> Object:
    return {"annotations": {SECONDS_ANNOTATION: str(seconds)}}
