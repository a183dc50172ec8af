"""A supervised job's status: what its supervisor says, with what only the cluster knows added."""

from __future__ import annotations

import json
import time
from collections import Counter
from dataclasses import replace

from tfrun.backends.kubernetes import pod_stores
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.pod.agent import task_at
from tfrun.backends.kubernetes.supervised import store_folders, verdict_job
from tfrun.backends.kubernetes.supervised.objects import JobObjects, end_of, remove_run
from tfrun.backends.kubernetes.supervised.parts import ROLES_ANNOTATION
from tfrun.backends.kubernetes.supervised.templates import TASKS
from tfrun.config.backends import KUBERNETES
from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.cluster import index_of, role_of, task_name
from tfrun.core.errors import BackendError, TfrunError
from tfrun.core.ledger import CANCELLED, FAILED, FINAL_STATES, PENDING, RESTARTING, SUSPENDED, UNKNOWN
from tfrun.core.lost_supervisor import TASKS_GAVE_UP, Gone, without_supervisor
from tfrun.core.status import JobStatus, TaskStatus
from tfrun.kube import marks, pods, waiting
from tfrun.kube.client import Object, unless_status
from tfrun.kube.pod_status import LIMIT_REASONS, container_state, has_ended, pod_times, seconds
from tfrun.kube.remote import run_in_pod
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import STATUS_FILE, parse_document
from tfrun.runtime.record.status_codec import encode_status
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.stored_record import read_document

_PODS_EXAMINED = 200
_PODS_EXPLAINED = 3
_EXITING_S = 15.0
# How long a mere read waits for a pod on the store's claim, when it knows the verdict. There may be no node.
_GLANCE_S = 10.0
# Less than the 10 s that Kubernetes waits before it replaces a pod.
_CLOCK_SKEW_S = 5.0
_ANNOTATION_BYTES = 200_000
_OUTPUTS_LOST = "Its supervisor's pod was lost, and with it any outputs that it held."
_HOLD_GONE = "the held pods that it took have gone"
_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
_JOB_LABEL = "batch.kubernetes.io/job-name"


def current_status(job: JobObjects) -> JobStatus:
    status = verdict_of(job)
    if status.ended:
        return _as_held_now(job, status)
    status = status.aged(time.time())
    if status.state not in (PENDING, RESTARTING):
        return status
    task, wait = why_waiting(job)
    if wait is None:
        return status
    if wait.progress:
        return replace(status, detail=wait.words)
    cause = Failure(task, wait.kind, wait.words, time.time(), status.restarts + 1)
    state = SUSPENDED if wait.suspended else status.state
    return replace(status, state=state, cause=cause, advice=wait.advice or None, detail=str(wait))


def verdict_of(job: JobObjects) -> JobStatus:
    """The last status that the job gave, or the final one for a job whose supervisor is gone."""
    return closed_status(job) or _look(job, _GLANCE_S)[0]


def close_if_ended(job: JobObjects) -> JobStatus:
    """Do what the supervisor has no right to: keep the verdict on the Job, and remove pods that never got to run."""
    closed = closed_status(job)
    status, is_unsupervised = (closed, False) if closed else _look(job, pod_stores.START_S)
    # Someone who may only look is still told how the job ended.
    with unless_status(403):
        if closed:
            if not job.hold_id:
                _free_machines(job, _EXITING_S)
            verdict_job.show(job, closed.state, _EXITING_S)
        elif status.state in FINAL_STATES:
            _close(job, status, is_unsupervised)
    return _as_held_now(job, status) if status.ended else current_status(job)


def cancel_unsupervised(job: JobObjects, last: JobStatus) -> None:
    status = without_supervisor(last, Gone("cancelled with no supervisor running", time.time(), ended_as=CANCELLED))
    _close(job, _without_outputs(job, status), is_unsupervised=True)


def closed_status(job: JobObjects) -> JobStatus | None:
    status = marks.read_final(job.owner["metadata"]["annotations"].get(marks.FINAL_ANNOTATION))
    return status and _with_tasks(job, status)


def original_supervisor(job: JobObjects, final: JobStatus) -> str | None:
    """The supervisor's pod, if the one in which the job ended still runs. A later one holds no outputs."""
    pod = job.newest_pod()
    if pod is None or "running" not in container_state(pod):
        return None
    created_at = seconds(pod["metadata"]["creationTimestamp"])
    return str(pod["metadata"]["name"]) if created_at <= (final.ended_at or 0) + _CLOCK_SKEW_S else None


def _as_held_now(job: JobObjects, final: JobStatus) -> JobStatus:
    """Clear `held_bytes` if the pod that held the outputs has gone."""
    return replace(final, held_bytes=None) if final.held_bytes and not original_supervisor(job, final) else final


def why_waiting(job: JobObjects) -> tuple[str | None, waiting.Wait | None]:
    task_jobs = job.items("jobs", TASKS)
    if job.hold_id and not task_jobs:
        return None, waiting.Wait(_HOLD_GONE, advice="Cancel it, and run it again.")
    for task_job in task_jobs:
        wait = waiting.job_wait(job.kube, task_job)
        if wait:
            return None, wait
    stuck = job.items("pods", TASKS, "status.phase=Pending", _PODS_EXPLAINED) or [
        pod
        for pod in job.items("pods", TASKS, "status.phase=Running", _PODS_EXAMINED)
        if "waiting" in container_state(pod)
    ]
    waits = [(task_of(pod), wait) for pod in stuck[:_PODS_EXPLAINED] if (wait := waiting.pod_wait(job.kube, pod))]
    if waits:
        return min(waits, key=lambda pair: pair[1].progress)
    # The agent of a pod that the kubelet ended sees only a preemption.
    failed = job.items("pods", TASKS, "status.phase=Failed", _PODS_EXAMINED)
    ended = (pod for pod in failed if pod["status"].get("reason") in LIMIT_REASONS)
    if last := max(ended, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None):
        how = "was evicted" if last["status"]["reason"] == "Evicted" else "ran past its activeDeadlineSeconds"
        return task_of(last), waiting.explain(f"its last pod {how}: {last['status'].get('message', '')}")
    return None, None


def task_of(pod: Object) -> str:
    annotations = pod["metadata"]["annotations"]
    return task_at(int(annotations[_INDEX_ANNOTATION]), annotations[ROLES_ANNOTATION])


def _look(job: JobObjects, pod_wait_s: float) -> tuple[JobStatus, bool]:
    """The status, and whether it is a verdict that the job's present supervisor does not know of."""
    pod = job.newest_pod()
    status = _reported(job, pod) if pod else None
    left = _left_by_supervisor(job, pod_wait_s) if _is_unstarted(status) else None
    if left and pod and {"running", "terminated"} & set(container_state(pod)):
        # Asked again, as the job may have ended between the two looks. Ending its supervisor would lose the outputs.
        status = _reported(job, pod)
        left = left if status and _is_unstarted(status) else None
    if left:
        return _with_tasks(job, _without_outputs(job, left)), True
    status = status or _unsupervised(job, pod)
    cause = status.cause
    if status.ended and cause and cause.kind == causes.UNSCHEDULABLE and (wait := why_waiting(job)[1]):
        cause = replace(cause, kind=wait.kind, message=f"{cause.message}: {wait.words}")
        status = replace(status, cause=cause, detail=cause.message, advice=wait.advice or None)
    return _with_tasks(job, status), False


def _is_unstarted(status: JobStatus | None) -> bool:
    return status is None or status.state == PENDING


def _close(job: JobObjects, status: JobStatus, is_unsupervised: bool) -> None:
    # First, because stopping the pods destroys the evidence.
    annotations = {marks.FINAL_ANNOTATION: encode_status(status, _ANNOTATION_BYTES)}
    stopped = {"spec": {"activeDeadlineSeconds": 1}} if is_unsupervised else {}
    job.kube.patch("jobs", job.owner_name, {"metadata": {"annotations": annotations}, **stopped})
    job.owner["metadata"]["annotations"].update(annotations)
    timeout_s = 0 if is_unsupervised else _EXITING_S
    if not job.hold_id:
        _free_machines(job, timeout_s)
    elif has_hold(job) and (is_unsupervised or job.items("pods", TASKS, "status.phase=Pending", 1)):
        # Its pods would not learn of the end.
        remove_run(job.kube, job.hold_id)
    verdict_job.show(job, status.state, timeout_s)


def has_hold(job: JobObjects) -> bool:
    """Whether it has a hold, which no later job has taken."""
    service = job.kube.get("services", layout.supervisor_service(job.hold_id)) if job.hold_id else None
    return service is not None and service["spec"]["selector"][marks.RUN_LABEL] == job.run_id


def _without_outputs(job: JobObjects, status: JobStatus) -> JobStatus:
    if job.about["store"]:
        return status
    return replace(status, outputs_lost=True, note=f"{status.note} {_OUTPUTS_LOST}".strip())


def _free_machines(job: JobObjects, timeout_s: float) -> None:
    # Ending a Job deletes the pods that it counts as active, logs and all, so released agents get time to exit.
    for _ in Backoff(0.2, timeout_s=timeout_s):
        if not any(waiting.pod_wait(job.kube, pod) is None for pod in _active_pods(job)):
            break
    unfailed = job.items("pods", TASKS, "status.phase!=Failed")
    released = [pod for pod in unfailed if container_state(pod).get("terminated", {}).get("exitCode") == 0]
    # A Job whose agents have all exited completes by itself, once the kubelet has stopped their sidecars.
    counts = Counter(pod["metadata"]["labels"].get(_JOB_LABEL) for pod in released)
    unfinished = [
        each for each in job.items("jobs", TASKS) if counts[each["metadata"]["name"]] < each["spec"]["completions"]
    ]
    if not unfinished:
        return
    _await_sidecars(job, released)
    for each in unfinished:
        if each["spec"].get("suspend"):
            job.kube.delete("jobs", each["metadata"]["name"])
        elif not each.get("status", {}).get("completionTime"):
            job.kube.patch("jobs", each["metadata"]["name"], {"spec": {"activeDeadlineSeconds": 1}})
    for _ in Backoff(0.3, timeout_s=_EXITING_S):
        if not _active_pods(job):
            break


def _await_sidecars(job: JobObjects, released: list[Object]) -> None:
    for pod in (pod for pod in released if not has_ended(pod)):
        due_at = (pod_times(pod).ended_at or 0) + pod["spec"].get("terminationGracePeriodSeconds", 0) + _CLOCK_SKEW_S
        for _ in Backoff(0.5, timeout_s=max(due_at - time.time(), 0)):
            found = job.kube.get("pods", pod["metadata"]["name"])
            if found is None or has_ended(found):
                break


def _active_pods(job: JobObjects) -> list[Object]:
    return job.items("pods", TASKS, "status.phase!=Succeeded,status.phase!=Failed", _PODS_EXPLAINED)


def _reported(job: JobObjects, pod: Object) -> JobStatus | None:
    name, state = pod["metadata"]["name"], container_state(pod)
    if "running" in state:
        with suppress(BackendError):
            text = run_in_pod(job.kube, name, pods.CONTAINER, ["cat", f"{layout.RECORD_DIR}/{STATUS_FILE}"], quiet_s=15)
            return JobStatus.from_plain(parse_document(text, f"the status of {job.name}"))
    final = marks.read_final(state.get("terminated", {}).get("message"))
    if final and final.tasks and (final.usage or not final.training_s):
        return final
    # The container has just ended, or its message had no room for all, or `exec` is forbidden.
    logged = None
    with suppress(BackendError):
        for line in job.kube.log_lines(name, pods.CONTAINER, tailLines=layout.STATUS_TAIL_LINES):
            if line.startswith(b'{"type":"status"'):
                logged = JobStatus.from_plain(json.loads(line)["status"])
    return logged if logged and (logged.ended or "running" in state) else final


def _left_by_supervisor(job: JobObjects, pod_wait_s: float) -> JobStatus | None:
    """The verdict that a supervisor lost after the job's end has left with its agents, or on the verdict's Job."""
    exited = [] if job.hold_id else job.items("pods", TASKS, "status.phase=Succeeded", _PODS_EXPLAINED)
    ends = [container_state(pod).get("terminated", {}) for pod in exited]
    left = next(filter(None, (marks.read_final(end.get("message")) for end in ends)), None) or verdict_job.read(job)
    if isinstance(left, Gone):
        return without_supervisor(_stored_status(job, pod_wait_s), left)
    if left or not ends:
        return left
    # An agent that exits 0 without a verdict was orphaned, and its Job will not replace it.
    at = seconds(ends[0]["finishedAt"]) if ends[0].get("finishedAt") else time.time()
    return without_supervisor(_blank_status(job, UNKNOWN), Gone(TASKS_GAVE_UP, at))


def _unsupervised(job: JobObjects, pod: Object | None) -> JobStatus:
    if end := end_of(job.owner):
        # An autoscaler removes an idle node within minutes, and the node's pods go with it, ended or not.
        last = _stored_status(job, pod_stores.START_S)
        at, is_complete = seconds(end["lastTransitionTime"]), end["type"] == "Complete"
        reason = (
            "it has ended, but its verdict went with its pods" if is_complete else "its supervisor's Job has failed"
        )
        gone = Gone(reason, at, ended_as=UNKNOWN if is_complete else FAILED)
        return _without_outputs(job, without_supervisor(last, gone))
    has_run = job.owner.get("status", {}).get("failed")
    if pod and "running" in container_state(pod):
        return replace(_blank_status(job, UNKNOWN if has_run else PENDING), detail="the supervisor is starting")
    wait = waiting.pod_wait(job.kube, pod) if pod else waiting.job_wait(job.kube, job.owner)
    has_run = has_run or (not job.hold_id and job.items("pods", TASKS, "status.phase=Running", 1))
    detail = f"waiting for the supervisor's pod{f': {wait}' if wait else ''}"
    return replace(_blank_status(job, UNKNOWN if has_run else PENDING), detail=detail)


def _stored_status(job: JobObjects, pod_wait_s: float) -> JobStatus:
    """The last one that reached the job's `--store`, or else a blank one."""
    if job.about["store"]:
        folder = store_folders.folder_of(job)
        with suppress(TfrunError), store_folders.open_record(folder, pod_wait_s) as record:
            document = read_document(record, STATUS_FILE)
            if document and document["created_at"] == job.about["created_at"]:
                return JobStatus.from_plain(document)
    return _blank_status(job, UNKNOWN)


def _blank_status(job: JobObjects, state: str) -> JobStatus:
    about = job.about
    status = JobStatus(job.name, KUBERNETES, state, outputs=about["outputs"], created_at=about["created_at"])
    return _with_tasks(job, replace(status, **about.get("listing", {})))


def _with_tasks(job: JobObjects, status: JobStatus) -> JobStatus:
    """Name the tasks of a status that had no room for them."""
    if status.tasks:
        return status
    names = [task_name(role, index) for role, count in job.about["roles"].items() for index in range(count)]
    state = PENDING if status.state == PENDING else UNKNOWN
    return replace(status, tasks=tuple(TaskStatus(name, role_of(name), index_of(name), state) for name in names))
