"""Changes to a ledger that come from a job's owner rather than from its tasks."""

from __future__ import annotations

from dataclasses import replace

from tfrun.core.job import JobSpec
from tfrun.core.ledger import LAUNCHED, LaunchGate, Ledger, TaskEntry


def begun(job: JobSpec, now: float, earlier: Ledger | None = None) -> Ledger:
    """The ledger of a start, or of a resumption: every task runs again, and the restarts so far stay spent."""
    ledger = replace(Ledger.new(job, now), hold=LaunchGate(together=job.policy.barrier))
    if earlier is None:
        return ledger
    return replace(
        ledger,
        sequence=earlier.sequence + 1,
        attempt=earlier.attempt,
        counted_restarts=earlier.counted_restarts,
        free_restarts=earlier.free_restarts,
        history=earlier.history,
    )


def resized(job: JobSpec, ledger: Ledger) -> Ledger:
    """The ledger with the tasks that the job has now. New ones start alone, and the others are left as they are."""
    if ledger.tasks.keys() == job.tasks.keys():
        return ledger
    added = TaskEntry(is_added=any(entry.phase == LAUNCHED for entry in ledger.tasks.values()))
    tasks = {task: ledger.tasks.get(task, added) for task in job.tasks}
    failures = tuple(each for each in ledger.failures if each.task in tasks)
    has_grown = bool(tasks.keys() - ledger.tasks.keys())
    return replace(
        ledger,
        tasks=tasks,
        sequence=ledger.sequence + 1,
        incident=replace(ledger.incident, failures=failures) if ledger.incident and failures else None,
        hold=ledger.hold or (LaunchGate(together=False) if has_grown else None),
    )
