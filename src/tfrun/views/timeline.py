"""A job's attempts in order, and where its time went."""

from __future__ import annotations

from dataclasses import dataclass

from tfrun.core.causes import Failure
from tfrun.core.ledger import FAILED
from tfrun.core.phrases import in_full
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration, name_some


@dataclass(frozen=True)
class Attempt:
    number: int
    # Seconds since the epoch. An attempt after the first begins when its restart is decided.
    began_at: float
    duration_s: float
    # Who started in it.
    tasks: str
    state: str
    outcome: str
    cause: Failure | None = None


def attempts(status: JobStatus) -> list[Attempt]:
    """Oldest first. The ledger remembers only the latest restarts, so the first may not be number 1."""
    history = status.history
    # A status that had to fit a small space has lost its history.
    if not history and (status.started_at is None or status.restarts):
        return []
    # A task can fail, and be restarted, before the job has started at all.
    first_at = status.started_at
    if first_at is None or (history and history[0].at < first_at):
        first_at = status.created_at
    beginnings = [(1, first_at, "every task")]
    beginnings += [(each.attempt, each.at, name_some(list(each.tasks)) or "every task") for each in history]
    found = [
        Attempt(number, at, ending.at - at, tasks, FAILED, in_full(ending.cause), ending.cause)
        for (number, at, tasks), ending in zip(beginnings, history, strict=False)
        if ending.attempt == number + 1
    ]
    number, at, tasks = beginnings[-1]
    cause = status.cause if status.ended else None
    duration_s = max(status.created_at + status.duration_s - at, 0)
    outcome = in_full(cause) if cause else status.state.lower()
    return [*found, Attempt(number, at, duration_s, tasks, status.state, outcome, cause)]


def time_spent(status: JobStatus) -> str:
    """Such as "queued 3m, starting 12s, training 41m". Empty if nothing counted it."""
    spent = {"queued": status.queued_s, "starting": status.starting_s, "training": status.training_s}
    return ", ".join(f"{name} {format_duration(s)}" for name, s in spent.items()) if any(spent.values()) else ""
