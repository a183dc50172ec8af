"""Keeping out of the way of Kubeflow's own operator."""

from __future__ import annotations

import math

from tfrun.kube import tfjobs
from tfrun.kube.client import ApiError, Kube, Object, api_path
from tfrun.operator.reconcile.record import status_update
from tfrun.operator.telemetry import log
from tfrun.runtime.record.documents import FORMAT_VERSION

LOOK_AGAIN_S = 10.0
_UPSTREAM = "control-plane=kubeflow-training-operator"


class Trust:
    """Checks by a dry run that a job's CRD is tfrun's. Upstream's prunes the status that holds the ledger."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._trusted: set[str] = set()
        self._refused_at: dict[str, float] = {}

    def allows(self, tfjob: Object, now: float) -> bool:
        """Whether the job's CRD is tfrun's. Raises BackendError."""
        kind = _kind(tfjob)
        if kind in self._trusted:
            return True
        if now - self._refused_at.get(kind, -math.inf) < LOOK_AGAIN_S:
            return False
        trial = status_update(tfjob, {tfjobs.OWN_STATUS: {"format": FORMAT_VERSION}, **(tfjob.get("status") or {})})
        return self.confirms(self._kube.call("PUT", f"{tfjobs.path_of(tfjob)}/status", {"dryRun": "All"}, trial), now)

    def confirms(self, written: Object, now: float) -> bool:
        """Whether a status came back from the server whole."""
        kind = _kind(written)
        if tfjobs.OWN_STATUS in (written.get("status") or {}):
            self._trusted.add(kind)
            return True
        if kind in self._trusted or kind not in self._refused_at:
            log.warning("the CRD of %s is not tfrun's, so its jobs are left to the operator that installed it", kind)
        self._trusted.discard(kind)
        self._refused_at[kind] = now
        return False


def _kind(tfjob: Object) -> str:
    return f"{tfjob['apiVersion']} {tfjob['kind']}"


def upstream_obstacle(kube: Kube, namespace: str) -> str:
    """Name an upstream operator that is running TFJobs, if one can be seen. Raises BackendError."""
    for scope in dict.fromkeys(("", namespace)):
        try:
            found = kube.call("GET", api_path("apps/v1", "deployments", scope), {"labelSelector": _UPSTREAM})
        except ApiError as error:
            if error.status != 403:
                raise
            continue
        for each in filter(_runs_tfjobs, found.get("items") or ()):
            return (
                f"Kubeflow's operator runs as {each['metadata']['namespace']}/{each['metadata']['name']}, so its jobs "
                "are left to it. Scale it to 0, or take tfjob out of its --enable-scheme, or use --beside-upstream"
            )
        break
    return ""


def _runs_tfjobs(deployment: Object) -> bool:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    words = " ".join(word for each in containers for word in (*each.get("command", ()), *each.get("args", ()))).lower()
    is_up = deployment["spec"].get("replicas", 1) or deployment.get("status", {}).get("replicas")
    return bool(is_up) and ("enable-scheme" not in words or "tfjob" in words)
