"""What the steps of one decision share."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrun.core.cluster import role_of
from tfrun.core.job import JobSpec
from tfrun.core.ledger import (
    GIVEN_UP,
    HELD,
    LAUNCHED,
    Ledger,
    TaskEntry,
    Verdict,
)
from tfrun.core.policy import Policy
from tfrun.core.world import SILENT, Observed


@dataclass(frozen=True)
class Look:
    """All that one decision is made from, besides the ledger."""

    job: JobSpec
    policy: Policy
    observed: Observed
    now: float


def members_of(policy: Policy, ledger: Ledger) -> list[str]:
    return [task for task in ledger.tasks if role_of(task) not in policy.bystanders]


def awaited_in(policy: Policy, ledger: Ledger) -> list[str]:
    return [
        task for task, entry in ledger.tasks.items() if entry.phase == HELD and role_of(task) not in policy.bystanders
    ]


def deciders_in(policy: Policy, ledger: Ledger) -> list[str]:
    # A deciding task that the job has gone on without leaves the decision to the rest of its role.
    names = [
        role_of(name) if name in ledger.tasks and ledger.tasks[name].phase == GIVEN_UP else name
        for name in policy.deciders
    ]
    # One that was added and never began is not waited for.
    begun = (task for task, entry in ledger.tasks.items() if not (entry.is_added and entry.phase == HELD))
    return [task for task in begun if task in names or role_of(task) in names]


def may_be_saving(look: Look, ledger: Ledger, task: str) -> bool:
    """Whether it has only its outputs left to store, or a new supervisor has yet to hear from it."""
    entry, report = ledger.tasks[task], look.observed[task]
    return entry.is_saving or (entry.phase == LAUNCHED and report.presence == SILENT and not report.attempt)


def drop_failures(ledger: Ledger, tasks: list[str]) -> Ledger:
    if ledger.incident is None or not tasks:
        return ledger
    dropped = set(tasks)
    kept = tuple(failure for failure in ledger.incident.failures if failure.task not in dropped)
    return replace(ledger, incident=replace(ledger.incident, failures=kept) if kept else None)


def set_phase(ledger: Ledger, tasks: list[str], phase: str) -> Ledger:
    changed = {task: replace(ledger.tasks[task], phase=phase) for task in tasks}
    return replace(ledger, tasks={**ledger.tasks, **changed}) if changed else ledger


def hold_tasks(ledger: Ledger, tasks: list[str], attempt: int) -> Ledger:
    held = {task: TaskEntry(attempt, HELD, ledger.tasks[task].placement, ledger.tasks[task].address) for task in tasks}
    return replace(ledger, tasks={**ledger.tasks, **held})


def conclude(ledger: Ledger, verdict: Verdict) -> Ledger:
    return replace(ledger, verdict=verdict, incident=None)
