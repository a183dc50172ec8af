"""A TFJob with agents has a supervisor, which decides about its tasks. The operator keeps their pods there."""

from __future__ import annotations

import time
from dataclasses import replace

from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.cluster import role_of
from tfrun.core.errors import TfrunError
from tfrun.core.job import COMMAND, JobSpec, Program, RoleSpec
from tfrun.core.ledger import FAILED, FINISHED, PENDING, RUNNING, SUCCEEDED, Ledger, Verdict
from tfrun.core.lost_supervisor import TASKS_GAVE_UP
from tfrun.core.policy import FAIL, RESTART_FREE, Rule
from tfrun.core.status import JobStatus
from tfrun.kube import marks
from tfrun.kube.pod_status import pod_times
from tfrun.operator.reconcile.context import SUPERVISOR_ROLE, SUPERVISOR_TASK, Context
from tfrun.operator.reconcile.observing import is_current
from tfrun.operator.reconcile.record import Record
from tfrun.operator.render.agents import FEED_CONTAINER
from tfrun.operator.spec.blueprint import UNLIMITED, Blueprint
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.status_codec import MARK

# The end needs no asking: pods exit then, which the watch tells.
_ASK_WHILE_RUNNING_S, _ASK_WHILE_CHANGING_S = 5.0, 1.0
_MOST_UNPACKED_BYTES = 2**21


def outer_spec(blueprint: Blueprint) -> JobSpec:
    """The job as the operator's own lifecycle sees it: pods to be replaced when lost, under the job's deadlines.

    The job's own rules and backoffLimit are for the faults of a pod that its agent cannot see.
    """
    roles = (*blueprint.spec.roles, RoleSpec(SUPERVISOR_ROLE, 1, Program(COMMAND, "")))
    first = (Rule(FAIL, (causes.START_FAILED,)), Rule(RESTART_FREE, roles=(SUPERVISOR_ROLE,)))
    policy = replace(
        blueprint.spec.policy,
        rules=(*first, *blueprint.spec.policy.rules),
        deciders=(),
        restart_alone=tuple(role.name for role in roles),
        collective=(),
        # Its pod is no sign that the job has left its queue.
        bystanders=(SUPERVISOR_ROLE,),
        tolerated_failures=0,
        max_free_restarts=UNLIMITED,
    )
    return JobSpec(blueprint.spec.name, roles, policy)


def poll(context: Context, record: Record, ledger: Ledger, at_once: bool) -> tuple[Ledger, JobStatus | None]:
    """The ledger with the supervisor's verdict, if it has one, and the newest that is known of its status."""
    exited = [task for task, entry in ledger.tasks.items() if entry.phase == FINISHED]
    limit, heard = _ask(context, record, ledger, at_once or bool(exited))
    if exited and not (heard and heard.ended):
        heard = _termination_verdict(context, exited) or heard
    if heard and heard.ended:
        verdict = Verdict(heard.state, 0.0, heard.cause, note=heard.note, limit=limit)
        return replace(ledger, verdict=verdict, incident=None), heard
    if exited and not ledger.verdict:
        ledger = replace(ledger, verdict=Verdict(FAILED, 0.0, Failure(None, causes.LOST, TASKS_GAVE_UP, context.now)))
    last = record.report
    # A supervisor that has been replaced knows less than was known, until the agents have told it.
    if last and last.started_at is not None and not (heard and heard.started_at and heard.restarts >= last.restarts):
        return ledger, replace(last, cause=None, advice=None, detail="" if last.cause else last.detail)
    return ledger, heard


def merged(outer: JobStatus, heard: JobStatus | None) -> JobStatus:
    """What the supervisor says, with what only the cluster knows."""
    tasks = tuple(task for task in outer.tasks if task.role != SUPERVISOR_ROLE)
    if outer.cause and role_of(outer.cause.task or "") == SUPERVISOR_ROLE:
        message = f"the supervisor's pod: {outer.cause.message}"
        outer = replace(outer, cause=replace(outer.cause, task=None, message=message), detail=message)
    if heard and heard.ended:
        return replace(heard, tasks=heard.tasks or tasks, outputs=None)
    if heard is None:
        pending = tuple(replace(task, state=PENDING, attempt=1) for task in tasks)
        heard = JobStatus(outer.name, outer.backend, PENDING, tasks=pending, created_at=outer.created_at)
        heard = replace(heard, detail="the supervisor is starting")
    if outer.ended:
        # The pod of a task that has finished is still there, with its agent.
        finished = {task.name: task for task in heard.tasks if task.state == SUCCEEDED}
        return replace(
            outer,
            tasks=tuple(finished.get(task.name, task) for task in tasks),
            restarts=heard.restarts,
            history=heard.history,
            started_at=heard.started_at,
            trained_at=heard.trained_at,
        )
    status = replace(heard, tasks=heard.tasks or tasks, outputs=None)
    return replace(status, cause=outer.cause, detail=outer.detail, advice=outer.advice) if outer.cause else status


def _ask(context: Context, record: Record, ledger: Ledger, at_once: bool) -> tuple[str, JobStatus | None]:
    """The limit that ended the job, if any, and its status."""
    memory, name = context.memory, context.pod_name(SUPERVISOR_TASK)
    pod = context.pods.get(name)
    if pod is None or not is_current(pod, record.run, ledger.tasks[SUPERVISOR_TASK].attempt):
        return "", None
    if pod_times(pod, FEED_CONTAINER).started_at is None:
        return "", None
    uid, line, asked_at = memory.heard
    line = line if uid == pod["metadata"]["uid"] else ""
    interval_s = _ASK_WHILE_RUNNING_S if _is_steady(record.report) and not ledger.hold else _ASK_WHILE_CHANGING_S
    if at_once or context.now >= asked_at + interval_s:
        asked_at, began = context.now, time.monotonic()
        with suppress(TfrunError):
            for each in context.kube.hurried().log_lines(name, FEED_CONTAINER, tailLines=1, limitBytes=2**15):
                line = each.decode(errors="replace")
        # From the end of the call, or one that hangs would be made again at once.
        asked_at += time.monotonic() - began
        memory.heard = (pod["metadata"]["uid"], line, asked_at)
    context.wake(asked_at + interval_s)
    limit, _, packed = line.partition(" ")
    return limit.strip("-"), _read(f"{MARK}{packed}")


def _is_steady(report: JobStatus | None) -> bool:
    return report is not None and report.state == RUNNING and all(task.state != PENDING for task in report.tasks)


def _termination_verdict(context: Context, exited: list[str]) -> JobStatus | None:
    """The verdict is also in the termination message of the supervisor, and of each agent that it released."""
    for name in map(context.pod_name, exited):
        pod = context.pods.get(name) or context.memory.departed.get(name) or {"status": {}}
        for container in pod["status"].get("containerStatuses", ()):
            if final := _read(container.get("state", {}).get("terminated", {}).get("message")):
                return final
    return None


def _read(text: str | None) -> JobStatus | None:
    # It comes from the user's own image, so it may be anything.
    try:
        return marks.read_final(text, _MOST_UNPACKED_BYTES)
    except (TfrunError, TypeError, AttributeError, ValueError):
        return None
