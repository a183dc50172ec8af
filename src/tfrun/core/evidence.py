"""Gathering the failures of one incident, and knowing when there is no more to wait for."""

from __future__ import annotations

import math
from dataclasses import replace

from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.cluster import role_of
from tfrun.core.ledger import FINISHED, HELD, LAUNCHED, Incident, Ledger, TaskEntry
from tfrun.core.policy import Policy
from tfrun.core.units import format_duration, name_some
from tfrun.core.world import ABSENT, PRESENT, SILENT, Observed, TaskReport

# Beyond this many, an incident's failures lose their long texts, which keeps the ledger small.
_KEPT_IN_FULL = 3
_BRIEF_MESSAGE_CHARS = 200


def failure_of(task: str, entry: TaskEntry, report: TaskReport, now: float) -> Failure | None:
    """How a task has failed at the attempt that the ledger expects of it, if it has."""
    if report.failure and report.failure.attempt == entry.attempt:
        return report.failure
    replaced = report.presence == PRESENT and report.placement != entry.placement
    if entry.phase == LAUNCHED and (report.presence == ABSENT or replaced):
        return Failure(task, causes.LOST, report.reason or "its machine was lost", now, entry.attempt)
    return None


def hang(policy: Policy, ledger: Ledger, observed: Observed, now: float) -> Failure | None:
    """Name a task if no task that trains has made progress for the hang timeout."""
    reports = _training(policy, ledger, observed)
    if policy.hang_timeout_s is None or not reports:
        return None
    if any(report.idle_s < policy.hang_timeout_s for report in reports.values()):
        return None
    task = max(
        reports, key=lambda name: (reports[name].paused, bool(reports[name].stuck_summary), reports[name].idle_s)
    )
    report = reports[task]
    detail = ", and its process is stopped" if report.paused else ", and it has been quiet longest"
    if report.stuck_summary:
        detail = f": {report.stuck_summary}"
    message = f"no task made progress for {format_duration(policy.hang_timeout_s)}{detail}"
    return Failure(task, causes.HANG, message, now, ledger.tasks[task].attempt, traceback=report.stuck_stack)


def hang_due_at(policy: Policy, ledger: Ledger, observed: Observed, now: float) -> float | None:
    reports = _training(policy, ledger, observed)
    if policy.hang_timeout_s is None or not reports:
        return None
    return now + policy.hang_timeout_s - min(report.idle_s for report in reports.values())


def holds_up_training(policy: Policy, ledger: Ledger) -> bool:
    """Whether a task is held that the job cannot train without."""
    spared = (*policy.followers, *policy.bystanders)
    return any(
        entry.phase == HELD and not entry.is_added and role_of(task) not in spared
        for task, entry in ledger.tasks.items()
    )


def _training(policy: Policy, ledger: Ledger, observed: Observed) -> dict[str, TaskReport]:
    """The tasks whose progress counts, or none while the job is not simply training."""
    if policy.hang_timeout_s is None or ledger.incident or ledger.trained_at is not None:
        return {}
    if ledger.hold and holds_up_training(policy, ledger):
        return {}
    reports = {}
    for task, entry in ledger.tasks.items():
        if entry.phase == LAUNCHED and role_of(task) not in (*policy.followers, *policy.bystanders):
            report = observed[task]
            if report.presence != PRESENT or report.attempt != entry.attempt:
                return {}
            reports[task] = report
    return reports


def add_failures(
    policy: Policy, ledger: Ledger, found: list[Failure], observed: Observed, now: float
) -> Incident | None:
    """The incident with what has been found since the last look."""
    # An early exit is blamed only for want of a better cause, so that is worked out anew.
    known = {failure.task: failure for failure in ledger.failures if not failure.left_early}
    for failure in found:
        if _adds_to(known.get(failure.task), failure):
            known[failure.task] = failure
    if known and ledger.trained_at is None and all(failure.peer_lost for failure in known.values()):
        known.update(_paused_tasks(policy, ledger, observed, now) or _left_early(policy, ledger, list(known.values())))
    if not known:
        return None
    ranked = causes.rank(known.values())
    failures = (*ranked[:_KEPT_IN_FULL], *map(brief, ranked[_KEPT_IN_FULL:]))
    incident = replace(ledger.incident, failures=failures) if ledger.incident else Incident(now, failures)
    if incident.first_exit_at is None and not observed[_first_to_fail(incident).task or ""].may_be_running:
        return replace(incident, first_exit_at=now)
    return incident


def _adds_to(known: Failure | None, new: Failure) -> bool:
    if known is None:
        return True
    # A task that raised or was told to go, and then lost its machine, still failed for the first reason.
    return known.exit_code is None and new.kind != causes.LOST and known.kind != causes.HANG


def _paused_tasks(policy: Policy, ledger: Ledger, observed: Observed, now: float) -> dict[str | None, Failure]:
    """A process under SIGSTOP never exits, so only its peers' errors tell of it."""
    message = "its process is stopped (SIGSTOP), and its peers gave up on it"
    return {
        task: Failure(task, causes.HANG, message, now, entry.attempt)
        for task, entry in ledger.tasks.items()
        if entry.phase == LAUNCHED and observed[task].paused and role_of(task) not in policy.bystanders
    }


def _left_early(policy: Policy, ledger: Ledger, victims: list[Failure]) -> dict[str | None, Failure]:
    """A worker with fewer batches than its peers exits 0, and only they fail."""
    finished = [
        task for task, entry in ledger.tasks.items() if entry.phase == FINISHED and role_of(task) in policy.collective
    ]
    stranded = [
        task
        for task in (failure.task or "" for failure in victims)
        if role_of(task) in policy.collective and (task in policy.deciders or role_of(task) in policy.deciders)
    ]
    ranks = {victim.task or "": victim.finished_rank for victim in victims if victim.finished_rank is not None}
    if not (finished or ranks) or not stranded:
        return {}
    task, *others = finished or ranks
    message = "exited with code 0 while its peers still needed it" + (f", as did {name_some(others)}" if others else "")
    at = min(failure.at for failure in victims)
    failure = Failure(task, causes.ERROR, message, at, ledger.tasks[task].attempt, exit_code=0, rank=ranks.get(task))
    waiting = next((victim for victim in causes.rank(victims) if victim.traceback), None)
    if waiting:
        failure = replace(failure, waiting_task=waiting.who, waiting_traceback=waiting.traceback)
    return {task: failure}


def _first_to_fail(incident: Incident) -> Failure:
    """The best failure that a task has shown itself. An early exit is only inferred, and shortens no wait."""
    shown = (failure for failure in incident.failures if not failure.left_early)
    # A rank that left early takes the place of its own task's failure, which was a lost peer.
    return next(shown, None) or replace(incident.failures[0], peer_lost=True)


def settles_at(policy: Policy, ledger: Ledger, incident: Incident, observed: Observed) -> float:
    """When the incident can be judged. Infinity means that a report must come first."""
    cause = _first_to_fail(incident)
    for failure in incident.failures:
        # The platform bounds this wait: a preempted task has all the time that it gives.
        if failure.kind == causes.PREEMPTED and observed[failure.task or ""].may_be_running:
            return math.inf
    if cause.kind not in (causes.ERROR, causes.PREEMPTED) and not cause.peer_lost:
        return incident.opened_at
    reports = [
        observed[task]
        for task, entry in ledger.tasks.items()
        if entry.phase == LAUNCHED and role_of(task) not in policy.bystanders
    ]
    # A silent task may turn out to be the cause. The driver declares it lost in bounded time.
    if cause.peer_lost and any(report.presence == SILENT for report in reports):
        return math.inf
    if not any(report.may_be_running for report in reports):
        return incident.opened_at
    if (
        incident.first_exit_at is None
        or observed[cause.task or ""].may_be_running
        or _peers_are_saving(policy, ledger, incident, observed)
    ):
        return incident.opened_at + policy.exit_wait_s
    return incident.first_exit_at + (policy.peer_settle_s if cause.peer_lost else policy.settle_s)


def _peers_are_saving(policy: Policy, ledger: Ledger, incident: Incident, observed: Observed) -> bool:
    """After a request for a restart, every member saves and exits by itself, and the writer may be the last."""
    # The other codes are left out where they follow a SIGTERM, since any handler may exit with them.
    codes = [rule.requested[0] for rule in policy.rules if rule.requested]
    asked = any(failure.exit_code in codes or policy.rule_for(failure).requested for failure in incident.failures)
    return asked and any(observed[task].may_be_running for task in ledger.tasks if role_of(task) in policy.collective)


def brief(failure: Failure) -> Failure:
    message = failure.message[:_BRIEF_MESSAGE_CHARS]
    return replace(failure, message=message, traceback="", last_lines="", waiting_traceback="")
