"""Making a run's objects, all or none, and removing them."""

from __future__ import annotations

from tfrun.backends.base import Tell
from tfrun.backends.kubernetes.plain.bundle import SUBMITTED_ANNOTATION, About, Bundle, name_of, run_id_of
from tfrun.backends.submitting import interrupted_by_signals
from tfrun.core.errors import BackendError
from tfrun.kube import marks, network_policy
from tfrun.kube.client import ApiError, Kube, Object
from tfrun.kube.waiting import explain
from tfrun.runtime.record.documents import UnreadableRecord
from tfrun.runtime.retry import Backoff

_DELETE_TIMEOUT_S, _POLL_S = 90.0, 0.2


class Taken(BackendError):
    """An object that is not this run's already has a name that the run needs."""

    def __init__(self, body: Object) -> None:
        self.kind, self.name = body["kind"], body["metadata"]["name"]
        super().__init__(
            f"the namespace already has a {self.kind} named {self.name}. Delete it, or choose another --name."
        )


def create(kube: Kube, bundle: Bundle, tell: Tell) -> None:
    """Raises Taken, or another BackendError, with nothing left behind. So does an interrupt."""
    body = bundle.anchor
    try:
        with interrupted_by_signals():
            owner = kube.create(body)
            for body in bundle.owned:
                network_policy.create_owned(kube, body, owner, tell)
            done = {"metadata": {"annotations": {SUBMITTED_ANNOTATION: "true"}}}
            kube.patch("configmaps", bundle.anchor["metadata"]["name"], done)
    except BaseException as error:
        left = _roll_back(kube, bundle.anchor)
        if not isinstance(error, BackendError):
            raise
        if isinstance(error, ApiError) and error.status == 409:
            raise Taken(body) from error
        advice = explain(error.words).advice if isinstance(error, ApiError) else ""
        note = About.read(bundle.anchor).flags_note if "--" in advice else ""
        raise BackendError(" ".join(filter(None, [f"{str(error).rstrip('.')}.", advice, note, left]))) from error


def remove(kube: Kube, anchor: Object) -> None:
    """Block until nothing of the run is left. Objects of another run that have the same names are not touched."""
    run_id = run_id_of(anchor)
    try:
        owned = About.read(anchor).owned
    except UnreadableRecord:
        owned = {}
    delete_pods(kube, marks.selector(run_id))
    # The anchor goes next: if this process dies, the garbage collector does the rest.
    for resource, names in {"configmaps": [anchor["metadata"]["name"]], **owned}.items():
        for name in names:
            found = kube.get(resource, name)
            if found and found["metadata"].get("labels", {}).get(marks.RUN_LABEL) == run_id:
                kube.delete(resource, name)
    remove_pods(kube, marks.selector(run_id))


def delete_pods(kube: Kube, labels: str) -> None:
    """Call it before their owner is deleted. That gives them their whole grace period, which cannot be cut short."""
    # With a grace of 0 the API forgets a pod while its processes may still run.
    kube.delete("pods", labels=labels, grace_s=1)


def remove_pods(kube: Kube, labels: str) -> None:
    """Block until they have gone."""
    delete_pods(kube, labels)
    for _ in Backoff(_POLL_S, timeout_s=_DELETE_TIMEOUT_S):
        if not (left := kube.items("pods", labels, most=1)):
            return
    name = left[0]["metadata"]["name"]
    raise BackendError(f"the pod {name} is deleted but has not gone. Its node may be down: ask an admin.")


def _roll_back(kube: Kube, anchor: Object) -> str:
    """Return what to tell the user, if something may be left."""
    try:
        remove(kube, anchor)
    except BackendError as error:
        # Someone who may not look at objects has not made any.
        if not (isinstance(error, ApiError) and error.status in (401, 403)):
            return f"If `tfrun status -b k8s` lists {name_of(anchor)}, delete it."
    return ""
