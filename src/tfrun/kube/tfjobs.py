"""TFJobs in a cluster: the marks on their pods, and the status that an operator has written."""

from __future__ import annotations

from tfrun.config.backends import KUBERNETES
from tfrun.config.tfjob.fields import CLEAN_POD_POLICY, Fields, Notes, as_nodes
from tfrun.config.values import COUNT, SWITCH
from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.cluster import task_name
from tfrun.core.ledger import FAILED, PENDING, RESTARTING, RUNNING, SUCCEEDED, SUSPENDED
from tfrun.core.status import JobStatus
from tfrun.kube import marks
from tfrun.kube.client import Object, api_path
from tfrun.kube.pod_status import seconds
from tfrun.runtime.record.status_codec import MARK

API_VERSIONS = ("kubeflow.org/v1", "tensorflow.org/v1alpha1", "mlkube.io/v1beta1")
# A CRD has one kind, and tensorflow.org spelt it in two ways.
_LATE = ("tensorflow.org/v1alpha1", "latetfjobs")
RESOURCES = (*((version, "tfjobs") for version in API_VERSIONS), _LATE)

OPERATOR_LABEL, OPERATOR_NAME = "training.kubeflow.org/operator-name", "tfjob-controller"
JOB_NAME_LABEL, JOB_ROLE_LABEL = "training.kubeflow.org/job-name", "training.kubeflow.org/job-role"
REPLICA_TYPE_LABEL, REPLICA_INDEX_LABEL = "training.kubeflow.org/replica-type", "training.kubeflow.org/replica-index"
ATTEMPT_ANNOTATION, CANCEL_ANNOTATION = "tfrun/attempt", "tfrun/cancel"
# The key of `status` under which the operator keeps what upstream's status has no place for.
OWN_STATUS = "tfrun"
SUPERVISOR = "supervisor"
_CONTROLS = {"suspend": SWITCH, "cleanPodPolicy": CLEAN_POD_POLICY, "ttlSecondsAfterFinished": COUNT}


def path_of(tfjob: Object) -> str:
    version, metadata = tfjob["apiVersion"], tfjob["metadata"]
    resource = _LATE[1] if (version, tfjob["kind"]) == (_LATE[0], "TFJob") else "tfjobs"
    return api_path(version, resource, metadata["namespace"], metadata["name"])


def controls(tfjob: Object) -> Object:
    """The keys of its run policy that hold even if the rest is invalid. One that cannot be read itself is None."""
    try:
        spec = Fields(Notes(""), "spec", as_nodes(tfjob.get("spec")), (*_CONTROLS, "runPolicy", "cleanupPodPolicy"))
    except RecursionError:
        return dict.fromkeys(_CONTROLS)
    found = {"cleanPodPolicy": spec.read("cleanupPodPolicy", CLEAN_POD_POLICY)}
    for fields in (spec, spec.inner("runPolicy", _CONTROLS)):
        given = {name: fields.read(name, kind) for name, kind in _CONTROLS.items() if name in fields}
        found.update({name: value for name, value in given.items() if value != ""})
    return found


def own_status(tfjob: Object) -> Object:
    own = (tfjob.get("status") or {}).get(OWN_STATUS)
    return own if isinstance(own, dict) else {}


def has_agents(tfjob: Object) -> bool:
    return bool(own_status(tfjob).get("agent"))


def run_of(tfjob: Object) -> str:
    """Names one run of one TFJob. A job that is resumed begins another."""
    return str(own_status(tfjob).get("run") or f"{tfjob['metadata']['uid'][:8]}-1")


def supervisor_name(job: str) -> str:
    return f"{job}-{SUPERVISOR}"


def task_of(pod: Object) -> str:
    """The task of a pod or a service, or "" if it is no task's."""
    labels = pod["metadata"].get("labels") or {}
    role, index = labels.get(REPLICA_TYPE_LABEL), labels.get(REPLICA_INDEX_LABEL, "")
    return task_name(role, int(index)) if role and index.isdecimal() else ""


def conditions_of(tfjob: Object) -> list[Object]:
    conditions = (tfjob.get("status") or {}).get("conditions")
    listed = conditions if isinstance(conditions, list) else ()
    return [each for each in listed if isinstance(each, dict) and "type" in each]


def true_condition(tfjob: Object, *types: str) -> Object | None:
    found = (each for each in reversed(conditions_of(tfjob)) if each["type"] in types)
    return next((each for each in found if each.get("status") == "True"), None)


def ended_at(tfjob: Object) -> float | None:
    """None until the job has its final condition."""
    final = true_condition(tfjob, SUCCEEDED, FAILED)
    if final is None:
        return None
    stamps = (tfjob["status"].get("completionTime"), final.get("lastTransitionTime"))
    return seconds(next(filter(None, stamps), tfjob["metadata"]["creationTimestamp"]))


def stored_report(tfjob: Object) -> JobStatus | None:
    packed = own_status(tfjob).get("report")
    return marks.read_final(f"{MARK}{packed}") if packed else None


def status_of(tfjob: Object, now: float) -> JobStatus:
    """Also for a job that another operator ran, or that none has seen. Such a status names no tasks."""
    status = stored_report(tfjob) or _from_conditions(tfjob)
    # The stored one holds nothing that changes with time alone, or the operator would never stop writing.
    return status.aged(max(status.ended_at or now, status.created_at))


def _from_conditions(tfjob: Object) -> JobStatus:
    metadata, end = tfjob["metadata"], ended_at(tfjob)
    condition = true_condition(tfjob, SUCCEEDED, FAILED) or true_condition(tfjob, RUNNING, RESTARTING, SUSPENDED)
    state, message = (condition["type"], condition.get("message", "")) if condition else (PENDING, "")
    started = (tfjob.get("status") or {}).get("startTime")
    return JobStatus(
        metadata["name"],
        KUBERNETES,
        state,
        cause=Failure(None, causes.ERROR, message, end or 0.0) if state == FAILED else None,
        detail=message if conditions_of(tfjob) else "no operator has taken it up yet",
        created_at=seconds(metadata["creationTimestamp"]),
        started_at=seconds(started) if started else None,
        ended_at=end,
    )
