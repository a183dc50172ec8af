"""The one reader of pod status. A task is judged by its own container, never by a sidecar or the pod's phase."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import datetime

from tfrun.core import causes
from tfrun.core.causes import Ending, Failure, classify
from tfrun.core.job import JobSpec
from tfrun.core.units import format_duration
from tfrun.core.world import ABSENT, PRESENT, TaskReport
from tfrun.frameworks import FRAMEWORKS
from tfrun.kube.client import Object
from tfrun.kube.pods import CONTAINER

# Set on a pod before we stop it, so that its exit code is not taken for a failure.
STOPPED_ANNOTATION = "tfrun/stopped"
DELETED = "its pod was deleted"
# A pod has one of these as its reason after it has broken a limit of its own, though not only then.
LIMIT_REASONS = ("Evicted", "DeadlineExceeded")
_NEVER_RAN = ("StartError", "ContainerCannotRun")
# On a dead node a deleted pod shows as running for ever.
_GONE_MARGIN_S = 30.0
# Only the kubelet's words tell these evictions from those for a node's pressure, which also name ephemeral storage.
_OWN_LIMIT = re.compile(r"Usage of EmptyDir volume|Pod ephemeral local storage usage|Container \S+ exceeded its local")


@dataclass(frozen=True)
class PodTimes:
    """Seconds since the epoch, in the whole seconds that Kubernetes keeps. None for what has not happened."""

    placed_at: float | None
    started_at: float | None
    ended_at: float | None


def seconds(timestamp: str) -> float:
    """An API timestamp as seconds since the epoch, without its fraction."""
    return datetime.fromisoformat(timestamp[:19] + (timestamp[-6:] if timestamp[-1] != "Z" else "+00:00")).timestamp()


def has_ended(pod: Object) -> bool:
    """Whether all of the pod is over, sidecars too."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_over(pod: Object) -> bool:
    """Whether nothing of the pod will run again. Its phase says so only a moment later."""
    names = [each["name"] for each in pod.get("status", {}).get("containerStatuses", ())]
    return has_ended(pod) or (bool(names) and all(_exit(pod, name) for name in names))


def given_up_at(pod: Object) -> float:
    """When a pod that is being deleted, and is still there, is taken to be on a dead node."""
    deleted_at = pod["metadata"].get("deletionTimestamp")
    return seconds(deleted_at) + _GONE_MARGIN_S if deleted_at else math.inf


def changed_at(pod: Object) -> float:
    """When a condition last changed. It dates the end of an evicted pod, whose containers may have lost their times."""
    stamps = (each.get("lastTransitionTime") for each in pod.get("status", {}).get("conditions", ()))
    return seconds(max(filter(None, stamps), default=_created(pod)))


def is_disturbed(pod: Object) -> bool:
    """Whether we, the platform or a person are ending the pod, so that its containers' exits are not their own."""
    metadata = pod["metadata"]
    is_ended = STOPPED_ANNOTATION in (metadata.get("annotations") or {}) or "deletionTimestamp" in metadata
    return is_ended or bool(pod.get("status", {}).get("reason") or _condition(pod, "DisruptionTarget"))


def init_statuses(pod: Object) -> list[Object]:
    """Of the init containers that must succeed before the task starts. Kubernetes lists native sidecars among them."""
    sidecars = {each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always"}
    return [each for each in pod.get("status", {}).get("initContainerStatuses", ()) if each["name"] not in sidecars]


def last_exit(container: Object) -> Object:
    """From a container's status: its latest `terminated` state, though it may have been started again since."""
    ended: Object = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
    return ended


def failed_init(pod: Object) -> Object | None:
    """The status of the init container whose failure keeps the task from starting."""
    failed = (each for each in init_statuses(pod) if last_exit(each).get("exitCode"))
    return next(failed, None) if pod_times(pod).started_at is None else None


def init_relapses(pod: Object, task: str, attempt: int) -> tuple[int, Failure | None]:
    """As `relapses`, for an init container that is failing now. No agent can see that."""
    init = None if is_disturbed(pod) else failed_init(pod)
    if init is None:
        return 0, None
    count = init.get("restartCount", 0) + ("running" not in init.get("state", {}))
    return count, _init_failure(pod, init["name"], last_exit(init), task, attempt)


def relapses(job: JobSpec, pod: Object, task: str, attempt: int) -> tuple[int, Failure | None]:
    """How often the task's container or an init container has ended to be started again, and the last such end."""
    policy, own = pod["spec"].get("restartPolicy", "Always"), own_status(pod)
    count, ends = 0, []
    for each in (own, *init_statuses(pod)) if policy != "Never" else ():
        state, last = each.get("state", {}), each.get("lastState", {}).get("terminated")
        ended = state.get("terminated") or (last if "waiting" in state else None)
        # The kubelet's own count grows only once the next start has come, which may take minutes.
        comes_back = ended and (ended.get("exitCode") or (policy == "Always" and each is own))
        is_due = bool(comes_back) and not (has_ended(pod) or is_disturbed(pod))
        count += each.get("restartCount", 0) + is_due
        if is_due or last:
            ends.append((each["name"], (ended if is_due else last) or {}))
    if not count:
        return 0, None
    if not ends:
        # The kubelet removes dead containers, and forgets with them how they ended.
        return count, Failure(task, causes.ERROR, "failed, and its node no longer says how", attempt=attempt)
    name, end = max(ends, key=lambda pair: pair[1].get("finishedAt") or "")
    if name != CONTAINER:
        return count, _init_failure(pod, name, end, task, attempt)
    at, code = seconds(end.get("finishedAt") or _created(pod)), end.get("exitCode")
    if not code:
        # With the code, it would read as a task that left its peers early.
        return count, Failure(task, causes.ERROR, "exited with code 0, after which Always restarts it", at, attempt)
    ending = Ending(
        at,
        code,
        last_lines=end.get("message", ""),
        out_of_memory=end.get("reason") == "OOMKilled",
        start_error=_start_error(end) if end.get("reason") in _NEVER_RAN else "",
    )
    return count, _classified(job, task, attempt, ending)


def container_state(pod: Object | None) -> Object:
    """Has one key, `waiting`, `running` or `terminated`, or none."""
    return dict(own_status(pod).get("state", {})) if pod else {}


def pod_times(pod: Object, container: str = CONTAINER) -> PodTimes:
    placed_at = None
    if pod["spec"].get("nodeName"):
        placed_at = seconds(_condition(pod, "PodScheduled").get("lastTransitionTime") or _created(pod))
    own = own_status(pod, container)
    states = (*own.get("lastState", {}).values(), *own.get("state", {}).values())
    starts = [
        state["startedAt"] for state in states if state.get("startedAt") and state.get("reason") not in _NEVER_RAN
    ]
    finished = _exit(pod, container).get("finishedAt")
    return PodTimes(placed_at, seconds(min(starts)) if starts else None, seconds(finished) if finished else None)


def task_report(
    job: JobSpec,
    pod: Object,
    task: str,
    now: float,
    *,
    attempt: int = 1,
    container: str = CONTAINER,
    log_tail: str = "",
) -> TaskReport:
    """What the lifecycle needs to know of the task in a pod. `kube.waiting` tells why one has not started.

    A termination message holds only the log's last 2 KiB, and many tracebacks are longer: pass `log_tail`
    if you have it. A container that the kubelet will start again counts as running.
    """
    times, ended = pod_times(pod, container), _exit(pod, container)
    started = times.started_at is not None
    stopped_by_us = _stopped_by_us(pod, ended)
    failure = None
    if not stopped_by_us:
        failure = broken_limit(pod, task, attempt, now, container)
        failure = failure or (init_relapses(pod, task, attempt)[1] if has_ended(pod) else None)
        failure = failure or _classified(job, task, attempt, _ending(pod, container, times, now, log_tail))
    given_up = now >= given_up_at(pod)
    return TaskReport(
        presence=ABSENT if times.placed_at is None else PRESENT,
        placement=pod["metadata"].get("uid", ""),
        ready_for=attempt if started else 0,
        attempt=attempt if started or failure else 0,
        running=started and not (ended or has_ended(pod) or given_up),
        exit_code=ended.get("exitCode"),
        exited_at=times.ended_at,
        stopped_by_us=stopped_by_us,
        failure=failure,
    )


def broken_limit(pod: Object, task: str, attempt: int, now: float, container: str = CONTAINER) -> Failure | None:
    """The failure of a pod that the kubelet ended for its own deadline or disk limit, and so did not preempt."""
    status, ending = pod.get("status", {}), _ending(pod, container, pod_times(pod, container), now, "")
    if status.get("reason") != "Evicted" or not _OWN_LIMIT.match(words := _words(status)):
        return _past_deadline(pod, task, attempt, ending)
    message = f"went over a disk limit. {words}. Raise {'its sizeLimit' if 'EmptyDir' in words else '--disk'}"
    # An error with the code 0 would read as a task that left its peers early.
    return Failure(task, causes.ERROR, message, ending.at, attempt, ending.exit_code or None)


def stop_patch(pod: Object) -> Object | None:
    """The patch that stops a pod on a node and keeps its log, which deleting it would not. None if it needs none."""
    metadata = pod["metadata"]
    if is_over(pod) or "deletionTimestamp" in metadata or STOPPED_ANNOTATION in metadata.get("annotations", {}):
        return None
    # The uid keeps this off a later pod of the same name.
    marked = {"uid": metadata["uid"], "annotations": {STOPPED_ANNOTATION: "true"}}
    return {"metadata": marked, "spec": {"activeDeadlineSeconds": 1}}


def last_words(ended: Object) -> str:
    """What to add to a container's exit code: that it ran out of memory, or else the last line that it wrote."""
    line = str(ended.get("message") or "").strip().rpartition("\n")[2]
    return " (OOMKilled)" if ended.get("reason") == "OOMKilled" else line and f": {line}"


def _init_failure(pod: Object, name: str, ended: Object, task: str, attempt: int) -> Failure:
    """An error like the task's own, so that the restartPolicy applies to it."""
    at, code = seconds(ended.get("finishedAt") or _created(pod)), ended.get("exitCode")
    if ended.get("reason") in _NEVER_RAN:
        return Failure(task, causes.START_FAILED, f"its init container {name}: {_start_error(ended)}", at, attempt)
    message = f"exited with code {code} in its init container {name}{last_words(ended)}"
    return Failure(task, causes.ERROR, message, at, attempt, code, last_lines=ended.get("message", ""))


def _classified(job: JobSpec, task: str, attempt: int, ending: Ending) -> Failure | None:
    return classify(FRAMEWORKS[job.framework].errors, task, attempt, ending, job.tasks[task].memory_bytes)


def _ending(pod: Object, container: str, times: PodTimes, now: float, log_tail: str) -> Ending:
    ended, status = _exit(pod, container), pod.get("status", {})
    at, code = now if times.ended_at is None else times.ended_at, ended.get("exitCode")
    taken = _taken_away(pod, bool(ended), at)
    # What is done to a pod after its task has ended does not change how the task ended.
    if taken and taken[0] <= at:
        return Ending(taken[0], code, preempted=taken[1])
    if ended.get("reason") in _NEVER_RAN:
        return Ending(at, code, start_error=_start_error(ended))
    if ended.get("reason") == "ContainerStatusUnknown":
        return Ending(at, preempted="its node lost track of its container")
    if not ended and has_ended(pod):
        # A node that has no room after all, or is shutting down, fails a pod without running it.
        return Ending(at, preempted=_words(status) or "its pod ended before its container did")
    return Ending(
        at, code, last_lines=log_tail or ended.get("message", ""), out_of_memory=ended.get("reason") == "OOMKilled"
    )


def _taken_away(pod: Object, has_exited: bool, otherwise_at: float) -> tuple[float, str] | None:
    """When the platform or a person began to take the pod away, and in what words."""
    metadata, status = pod["metadata"], pod.get("status", {})
    deleted_at = metadata.get("deletionTimestamp")
    disruption = _condition(pod, "DisruptionTarget")
    # The condition alone is only an intention, which the control plane may take back.
    if disruption and (deleted_at or has_exited or has_ended(pod)):
        since = disruption.get("lastTransitionTime")
        began_at = seconds(since) if since else otherwise_at
        # The kubelet stamps its own evictions only once the containers have gone.
        by_kubelet = disruption.get("reason") == "TerminationByKubelet"
        return min(began_at, otherwise_at) if by_kubelet else began_at, _words(disruption)
    if status.get("reason") in ("Evicted", "Preempting", "Terminated", "NodeShutdown"):
        return otherwise_at, _words(status)
    if deleted_at:
        # The timestamp is when the grace period runs out.
        began_at = seconds(deleted_at) - (metadata.get("deletionGracePeriodSeconds") or 0)
        return began_at if has_exited else min(began_at, otherwise_at), DELETED
    return None


def _past_deadline(pod: Object, task: str, attempt: int, ending: Ending) -> Failure | None:
    status, limit_s = pod.get("status", {}), pod["spec"].get("activeDeadlineSeconds")
    if not limit_s or not status.get("startTime") or (ending.exit_code is None and not has_ended(pod)):
        return None
    # The container's exit can show before the pod's reason does, so the times decide.
    due_at = seconds(status["startTime"]) + limit_s
    if ending.at < due_at:
        return None
    message = f"ran for longer than its time limit of {format_duration(limit_s)}"
    return Failure(task, causes.TIMEOUT, message, due_at, attempt, ending.exit_code)


def _stopped_by_us(pod: Object, ended: Object) -> bool:
    return STOPPED_ANNOTATION in (pod["metadata"].get("annotations") or {}) and (
        bool(ended) or has_ended(pod) or "deletionTimestamp" in pod["metadata"]
    )


def _exit(pod: Object, container: str) -> Object:
    """The container's `terminated` state, if that is its last."""
    ended: Object = own_status(pod, container).get("state", {}).get("terminated", {})
    policy = pod["spec"].get("restartPolicy", "Always")
    comes_back = policy == "Always" or (policy == "OnFailure" and ended.get("exitCode"))
    return {} if comes_back and not has_ended(pod) and "deletionTimestamp" not in pod["metadata"] else ended


def _start_error(ended: Object) -> str:
    # The runtime wraps the one useful clause in five of its own.
    words = str(ended.get("message") or ended["reason"])
    return words.rpartition("container process: ")[2].removesuffix(": unknown").strip()


def own_status(pod: Object, container: str = CONTAINER) -> Object:
    """The status of one container, whatever its sidecars do."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status for status in statuses if status["name"] == container), {})


def _condition(pod: Object, kind: str) -> Object:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind and each["status"] == "True"), {})


def _created(pod: Object) -> str:
    return str(pod["metadata"]["creationTimestamp"])


def _words(holder: Object) -> str:
    return " ".join(str(holder.get("message") or holder.get("reason") or "").split()).rstrip(".")
