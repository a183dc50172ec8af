"""Warnings of sidecars that fail or are cut short. They never change a verdict, so nothing else would tell of them."""

from __future__ import annotations

from collections.abc import Iterator

from tfrun.core.cluster import role_of
from tfrun.core.ledger import FINISHED, Ledger
from tfrun.core.world import STOP, Desired
from tfrun.frameworks.tensorflow.cluster import EVALUATOR
from tfrun.kube import pod_status, waiting
from tfrun.kube.client import Object
from tfrun.kube.pods import CONTAINER
from tfrun.operator.reconcile.context import SUPERVISOR_TASK, Context


def warn(context: Context, ledger: Ledger, desired: Desired | None) -> None:
    """Once for each sidecar of a role and each kind of trouble, naming the first pod that has it."""
    for task in ledger.tasks:
        name = context.pod_name(task)
        pod = context.pods.get(name)
        if pod is None or task == SUPERVISOR_TASK or pod_status.is_disturbed(pod):
            continue
        for sidecar, reason, words in _troubles(pod, _limit_reached(task, ledger, desired)):
            if (key := f"{reason} {role_of(task)} {sidecar}") not in context.memory.said:
                context.memory.said.add(key)
                context.events.tell(context.tfjob, reason, f"The sidecar {sidecar} of {name} {words}", True, task)


def _limit_reached(task: str, ledger: Ledger, desired: Desired | None) -> str:
    """The annotation by which the task's pod is about to be stopped, if any."""
    if ledger.tasks[task].phase == FINISHED:
        return "sidecar-grace"
    if ledger.trained_at is None or (desired and desired.orders[task].action != STOP):
        return ""
    return "evaluator-timeout" if role_of(task) == EVALUATOR else "linger"


def _troubles(pod: Object, limit: str) -> Iterator[tuple[str, str, str]]:
    """Each is a sidecar's name, an event's reason, and the end of its message."""
    status, inits = pod["status"], pod_status.init_statuses(pod)
    own = pod_status.container_state(pod)
    natives = [each for each in status.get("initContainerStatuses", ()) if each not in inits]
    for each in (*natives, *(each for each in status.get("containerStatuses", ()) if each["name"] != CONTAINER)):
        name, state, ended = each["name"], each.get("state", {}), pod_status.last_exit(each)
        wait = state.get("waiting", {})
        # The kubelet itself stops a native sidecar at the task's end.
        if each in natives and "terminated" in own:
            continue
        if ended.get("exitCode"):
            log = f"`kubectl logs {pod['metadata']['name']} -c {name}` has its output."
            yield name, "SidecarFailed", f"exited with code {ended['exitCode']}{pod_status.last_words(ended)}. {log}"
        elif wait and not ended and wait.get("reason") not in waiting.BUSY:
            yield name, "SidecarNotStarted", f"cannot start: {wait.get('reason')}: {wait.get('message', '')}"
        if limit and "running" in state and own.get("terminated", {}).get("exitCode") == 0:
            yield name, "SidecarStopped", f"is stopped before its end. If it needs longer, raise tfrun/{limit}."
