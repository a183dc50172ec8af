"""From a job's pods to what the lifecycle is told of its tasks."""

from __future__ import annotations

from dataclasses import replace

from tfrun.core.causes import LOST, PREEMPTED, START_FAILED, Failure
from tfrun.core.cluster import role_of
from tfrun.core.job import JobSpec
from tfrun.core.ledger import HELD, LAUNCHED, Ledger, TaskEntry
from tfrun.core.policy import FAIL
from tfrun.core.world import PRESENT, Observed, TaskReport
from tfrun.kube import pod_status, tfjobs, waiting
from tfrun.kube.client import Object
from tfrun.kube.pod_status import has_ended, pod_times
from tfrun.kube.waiting import Wait
from tfrun.operator.reconcile.context import Context
from tfrun.operator.render.objects import RUN_ANNOTATION
from tfrun.operator.spec.job_annotations import Choices


def is_current(pod: Object, run: str, attempt: int) -> bool:
    """A pod that upstream made has neither mark, and is taken over as the first attempt."""
    notes = pod["metadata"]["annotations"]
    is_of_run = notes[RUN_ANNOTATION] == run if RUN_ANNOTATION in notes else run.endswith("-1")
    return is_of_run and notes.get(tfjobs.ATTEMPT_ANNOTATION, "1") == str(attempt)


class Observer:
    def __init__(self, context: Context, spec: JobSpec, choices: Choices, run: str) -> None:
        self._context, self._spec, self._choices, self._run = context, spec, choices, run
        # Why each task that has not begun is waiting, where that is known.
        self.waits: dict[str, Wait] = {}

    def observe(self, ledger: Ledger) -> Observed:
        context, entries = self._context, ledger.tasks
        found = ((task, context.pods.get(context.pod_name(task))) for task in entries)
        pods = {task: pod for task, pod in found if pod and is_current(pod, self._run, entries[task].attempt)}
        attempts = {task: entries[task].attempt for task in pods}
        active = {task for task in pods if entries[task].phase in (HELD, LAUNCHED)}
        seen = context.memory.observer.observe(context.kube.hurried(), self._spec, pods, attempts, active, context.now)
        context.wake(seen.read_again_at)
        self.waits = {task: wait for task, wait in seen.waits.items() if entries[task].phase == HELD}
        reports = {
            task: self._of_pod(task, entry.attempt, pods[task], seen.reports[task])
            if task in pods
            else self._without_pod(task, entry)
            for task, entry in entries.items()
        }
        # A pod that is merely slow may be waiting for the one that is stuck.
        stuck = {task: wait for task, wait in self.waits.items() if not wait.progress}
        for task, wait in (stuck or self.waits).items():
            reports[task] = replace(reports[task], reason=wait.words)
        return Observed(reports, self._choices.cancel)

    def _without_pod(self, task: str, entry: TaskEntry) -> TaskReport:
        name = self._context.pod_name(task)
        outdated = self._context.pods.get(name)
        if outdated is None:
            return self._of_departed(task, entry, name) or self._of_missing(task, entry)
        lingers = outdated["spec"].get("nodeName") and not has_ended(outdated)
        return TaskReport(PRESENT, running=True) if lingers and entry.phase == HELD else TaskReport()

    def _of_pod(self, task: str, attempt: int, pod: Object, report: TaskReport) -> TaskReport:
        context = self._context
        if self._choices.agent:
            report = self._of_agent(task, attempt, pod, report)
        else:
            relapses, last = pod_status.relapses(self._spec, pod, task, attempt)
            report = replace(report, relapses=relapses, last_relapse=last)
        # The attempt on a pod already tells it from its replacement, and an empty placement keeps the ledger small.
        report = replace(report, placement="")
        if report.attempt:
            report = replace(report, presence=PRESENT)
        if report.exit_code == 0 and not report.failure and _has_running_sidecar(pod):
            # Katib reads a trial's metrics as soon as it has succeeded, so its collector must have finished by then.
            until = (pod_times(pod).ended_at or 0.0) + self._choices.sidecar_grace
            if context.now < until:
                context.wake(until)
                return replace(report, running=True, exit_code=None)
        return report

    def _of_agent(self, task: str, attempt: int, pod: Object, report: TaskReport) -> TaskReport:
        """The supervisor judges what becomes of an agent's container. Only the pod's own faults count here."""
        now, failure, wait = self._context.now, report.failure, waiting.wait_in_status(pod)
        if wait and wait.reason == waiting.NO_PYTHON:
            self.waits[task] = wait
            return replace(report, failure=Failure(task, START_FAILED, wait.words, now, attempt))
        # An agent's pod always has the kubelet retry, whatever the replica's restartPolicy.
        relapses, last = pod_status.init_relapses(pod, task, attempt)
        if last and self._spec.policy.action_for(last) == FAIL:
            return replace(report, failure=last, attempt=attempt)
        if failure and failure.kind not in (START_FAILED, PREEMPTED):
            failure = pod_status.broken_limit(pod, task, attempt, now) or replace(failure, kind=LOST)
        return replace(report, failure=failure, relapses=relapses, last_relapse=last)

    def _of_departed(self, task: str, entry: TaskEntry, name: str) -> TaskReport | None:
        """A pod that has gone said why, or how it ended, in the last that was seen of it."""
        pod = self._context.memory.departed.get(name)
        if pod is None or not is_current(pod, self._run, entry.attempt) or pod_times(pod).started_at is None:
            return None
        report = pod_status.task_report(self._spec, pod, task, self._context.now, attempt=entry.attempt)
        if report.failure is None and report.exit_code != 0:
            return None
        if self._choices.agent:
            report = self._of_agent(task, entry.attempt, pod, report)
        return replace(report, presence=PRESENT, placement="", running=False)

    def _of_missing(self, task: str, entry: TaskEntry) -> TaskReport:
        refusals = self._context.memory.refusals
        refusal = refusals.get("") or refusals.get(role_of(task))
        if entry.phase != HELD:
            return TaskReport(reason=pod_status.DELETED)
        if refusal:
            self.waits[task] = refusal
            if refusal.hopeless:
                return TaskReport(failure=Failure(task, START_FAILED, refusal.words, self._context.now, entry.attempt))
        return TaskReport()


def _has_running_sidecar(pod: Object) -> bool:
    return any("running" in each.get("state", {}) for each in pod["status"].get("containerStatuses", ()))
