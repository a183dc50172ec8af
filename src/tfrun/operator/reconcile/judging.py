"""From a job's record and its pods to its next record. Nothing is written here."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrun.config.backends import KUBERNETES
from tfrun.core import ledger_edits
from tfrun.core.causes import START_FAILED, Failure
from tfrun.core.cluster import role_of
from tfrun.core.job import JobSpec
from tfrun.core.ledger import FAILED, HELD, RESTARTING, RUNNING, SUCCEEDED, SUSPENDED, Ledger, Verdict
from tfrun.core.lifecycle import decide
from tfrun.core.status import JobStatus, job_status
from tfrun.core.world import Desired, Observed
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.kube import tfjobs
from tfrun.kube.pod_status import seconds
from tfrun.operator.reconcile import supervising
from tfrun.operator.reconcile.conditions import INVALID
from tfrun.operator.reconcile.context import Context
from tfrun.operator.reconcile.observing import Observer
from tfrun.operator.reconcile.record import Record
from tfrun.operator.reconcile.wording import reworded
from tfrun.operator.spec.blueprint import Blueprint


@dataclass(frozen=True)
class Judgement:
    record: Record
    # None for a job that is suspended or over.
    desired: Desired | None = None
    # Whether a replica that decides the result has begun.
    is_training: bool = False
    # A stuck pod's own reason, such as ImagePullBackOff.
    wait_reason: str = ""


def judge(context: Context, blueprint: Blueprint, before: Record) -> Judgement:
    suspends = bool(blueprint.job.run_policy.get("suspend")) and not blueprint.choices.cancel
    if suspends and (before.ledger is None or before.is_suspended):
        return Judgement(_suspended(context, blueprint, before))
    spec = supervising.outer_spec(blueprint) if blueprint.choices.agent else blueprint.spec
    record, ledger = _brought_up_to_date(context, blueprint, spec, before)
    observer = Observer(context, spec, blueprint.choices, record.run)
    observed = observer.observe(ledger)
    ledger, desired = decide(spec, ledger, observed, context.now)
    heard = None
    if record.agent:
        ledger, heard = supervising.poll(context, record, ledger, at_once=suspends)
    if suspends and (heard or ledger).trained_at is None:
        return Judgement(_suspended(context, blueprint, before))
    failed = {task.role for task in heard.tasks if task.state == FAILED} if heard else set()
    if suspends and not (ledger.verdict or ledger.incident or failed.intersection(spec.policy.followers)):
        # A resumption would train again from the start.
        note = "It was suspended after training, so what still ran was stopped."
        ledger = replace(ledger, verdict=Verdict(SUCCEEDED, 0.0, note=note))
    if ledger.verdict:
        # Clients are told at once, as upstream tells them. Leftovers may take their whole grace period to stop.
        ledger = replace(ledger, ended_at=context.now)
    report = _report(spec, ledger, observed)
    wait = observer.waits.get(report.cause.task or "") if report.cause else None
    if wait and wait.advice:
        report = replace(report, advice=wait.advice)
    if record.agent:
        report = supervising.merged(report, heard)
    deciders = {role_of(name) or name for name in blueprint.spec.policy.deciders}
    is_training = any(task.role in deciders and task.state in (RUNNING, SUCCEEDED) for task in report.tasks)
    record = replace(record, ledger=ledger, report=reworded(report))
    return Judgement(record, None if ledger.verdict else desired, is_training, wait.reason if wait else "")


def refused(context: Context, problems: tuple[str, ...]) -> Judgement:
    """The end of a job that cannot be run as it is written."""
    cause = Failure(None, START_FAILED, "\n".join(problems), context.now)
    verdict = Verdict(FAILED, 0.0, cause, limit=INVALID)
    ledger = Ledger(_created_at(context), hold=None, verdict=verdict, ended_at=context.now)
    report = JobStatus(
        context.name,
        KUBERNETES,
        FAILED,
        cause=cause,
        detail=problems[0],
        advice="Fix the manifest, delete this job, and submit it again.",
        created_at=ledger.created_at,
        ended_at=context.now,
    )
    return Judgement(Record(tfjobs.run_of(context.tfjob), ledger=ledger, report=report))


def _suspended(context: Context, blueprint: Blueprint, record: Record) -> Record:
    ledger = ledger_edits.begun(blueprint.spec, _created_at(context), record.ledger)
    report = job_status(TENSORFLOW, blueprint.spec, ledger, Observed(), ledger.created_at, KUBERNETES, None)
    return replace(record, report=replace(report, state=SUSPENDED, detail="runPolicy.suspend is true"))


def _brought_up_to_date(context: Context, blueprint: Blueprint, spec: JobSpec, record: Record) -> tuple[Record, Ledger]:
    """Follow what the owner has done to the job: submitted, resumed or resized it."""
    ledger, agent = record.ledger, blueprint.choices.agent
    if ledger is None:
        # A job that upstream began keeps its deadline.
        started = (context.tfjob.get("status") or {}).get("startTime")
        is_resumed = record.is_suspended or tfjobs.true_condition(context.tfjob, SUSPENDED)
        began_at = seconds(started) if started and not is_resumed else context.now
        run = record.next_run if is_resumed and context.pods else record.run
        return Record(run, agent), ledger_edits.begun(spec, began_at)
    if record.is_suspended:
        return Record(record.next_run, agent), ledger_edits.begun(spec, context.now, ledger)
    # A supervisor is told of its tasks once, so a change in them starts the job over.
    if agent != record.agent or (agent and ledger.tasks.keys() != spec.tasks.keys()):
        return Record(record.next_run, agent), ledger_edits.begun(spec, ledger.created_at, ledger)
    return record, ledger_edits.resized(spec, ledger)


def _report(spec: JobSpec, ledger: Ledger, observed: Observed) -> JobStatus:
    # Told as of the job's start, so that the passing of time alone changes nothing that is stored.
    report = job_status(TENSORFLOW, spec, ledger, observed, ledger.created_at, KUBERNETES, None)
    if report.ended:
        return report
    # The lifecycle calls any wait of a started job a restart, the wait for an added worker too.
    if any(entry.phase == HELD and entry.attempt > 1 for entry in ledger.tasks.values()):
        return replace(report, state=RESTARTING)
    return replace(report, state=RUNNING) if report.state == RESTARTING else report


def _created_at(context: Context) -> float:
    return seconds(context.tfjob["metadata"]["creationTimestamp"])
