"""The events and counts that follow from a change of status, once that change has been written."""

from __future__ import annotations

from tfrun.core.ledger import FAILED, SUCCEEDED, SUSPENDED
from tfrun.core.phrases import happened
from tfrun.core.status import JobStatus
from tfrun.core.units import name_some
from tfrun.kube import tfjobs
from tfrun.kube.client import Object
from tfrun.kube.waiting import INITIALIZING
from tfrun.operator.reconcile.conditions import CREATED
from tfrun.operator.reconcile.context import Context
from tfrun.operator.telemetry import Metrics


def announce(
    context: Context, metrics: Metrics, old: Object, before: JobStatus | None, after: JobStatus, wait_reason: str
) -> None:
    """`context.tfjob` has the new status, and `old` is the job as it was."""
    tfjob, tell, namespace = context.tfjob, context.events.tell, context.kube.namespace
    if not tfjobs.true_condition(old, CREATED):
        metrics.count("created", namespace)
    _tell_exits(context, before, after)
    restarts = before.restarts if before else 0
    if after.restarts > restarts:
        metrics.count("restarted", namespace, after.restarts - restarts)
    for restart in after.history:
        if restart.attempt > restarts + 1:
            message = f"{happened(restart.cause)}. Restarting {name_some(list(restart.tasks)) or 'every replica'}."
            tell(tfjob, "TFJobRestarting", message, warning=True, task=restart.cause.task)
    was_suspended = tfjobs.true_condition(old, SUSPENDED)
    if after.state == SUSPENDED and not was_suspended:
        tell(tfjob, "TFJobSuspended", f"TFJob {context.name} is suspended.")
    elif was_suspended and after.state != SUSPENDED and not after.ended:
        tell(tfjob, "TFJobResumed", f"TFJob {context.name} is resumed.")
    final = tfjobs.true_condition(tfjob, SUCCEEDED, FAILED)
    if final:
        failed = final["type"] == FAILED
        metrics.count("failed" if failed else "successful", namespace)
        tell(tfjob, f"TFJob{final['type']}", final["message"], failed, after.cause.task if after.cause else None)
        if context.group:
            tell(tfjob, "JobTerminated", "The job has ended, so its PodGroup is deleted.")
    elif after.cause and wait_reason != INITIALIZING:
        reason = wait_reason or "".join(map(str.capitalize, after.cause.kind.split("_")))
        if reason not in context.memory.said:
            context.memory.said.add(reason)
            tell(tfjob, reason, after.cause.message, warning=True, task=after.cause.task)


def _tell_exits(context: Context, before: JobStatus | None, after: JobStatus) -> None:
    new = _exits(after) - (_exits(before) if before else set())
    for code in sorted({code for _, _, code in new}):
        pods = [context.pod_name(task) for task, _, own in sorted(new) if own == code]
        context.events.tell_each(context.tfjob, "ExitedWithCode", f"Pod: {{}} exited with code {code}", pods)


def _exits(status: JobStatus) -> set[tuple[str, int, int]]:
    """Each is a task, its attempt and its exit code."""
    ends = [(task.name, task.attempt, task.exit_code) for task in status.tasks]
    ends += [(each.cause.task or "", each.cause.attempt, each.cause.exit_code) for each in status.history]
    return {(task, attempt, code) for task, attempt, code in ends if task and code is not None}
