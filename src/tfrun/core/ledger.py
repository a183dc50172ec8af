"""What cannot be observed twice: attempts, budget, finished tasks and the cause."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

from tfrun.core.causes import Failure
from tfrun.core.job import JobSpec
from tfrun.core.serialization import each, from_plain
from tfrun.core.timing import Times

PENDING, RUNNING, RESTARTING, SUSPENDED = "Pending", "Running", "Restarting", "Suspended"
SUCCEEDED, FAILED, CANCELLED, UNKNOWN = "Succeeded", "Failed", "Cancelled", "Unknown"
FINAL_STATES = (SUCCEEDED, FAILED, CANCELLED)

HELD, LAUNCHED, FINISHED, GIVEN_UP = "held", "launched", "finished", "given_up"

RESTART_LIMIT, RUN_LIMIT, START_LIMIT = "restarts", "timeout", "start_timeout"


@dataclass(frozen=True)
class TaskEntry:
    attempt: int = 1
    phase: str = HELD
    # Where the task was last launched. A different placement means that its machine was replaced.
    placement: str = ""
    address: str = ""
    # How many of its report's relapses have been counted, at this attempt.
    relapses: int = 0
    # When it exited with 0, if it was seen with its outputs not yet stored.
    exited_at: float | None = None
    # Once it has finished: how long after the job's start, and the signal of a crash that followed its script's end.
    ran_s: float | None = None
    crash_at_exit: str = ""
    # Whether its owner added it to a job that was running without it.
    is_added: bool = False

    @property
    def is_saving(self) -> bool:
        return self.phase == LAUNCHED and self.exited_at is not None


@dataclass(frozen=True)
class LaunchGate:
    """Held tasks are waiting to be launched."""

    together: bool = True
    not_before: float = 0.0
    grace_s: float = 0.0
    # The start deadline runs from here.
    placed_at: float | None = None


@dataclass(frozen=True)
class Incident:
    """Failures that are still being gathered, best ranked first."""

    opened_at: float
    failures: tuple[Failure, ...]
    first_exit_at: float | None = None


@dataclass(frozen=True)
class Restart:
    attempt: int
    at: float
    cause: Failure
    # Empty when every task restarts.
    tasks: tuple[str, ...] = ()
    counted: bool = True
    delay_s: float = 0.0

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Restart:
        return from_plain(cls, data, cause=Failure.from_plain, tasks=tuple)


@dataclass(frozen=True)
class Verdict:
    state: str
    grace_s: float
    cause: Failure | None = None
    follow_ons: tuple[Failure, ...] = ()
    note: str = ""
    # The limit that ended the job, if one did.
    limit: str = ""


@dataclass(frozen=True)
class Ledger:
    created_at: float
    tasks: dict[str, TaskEntry] = field(default_factory=dict)
    # Grows with every change, so the newest of several copies can be told.
    sequence: int = 0
    attempt: int = 1
    counted_restarts: int = 0
    free_restarts: int = 0
    restarts_in_a_row: int = 0
    history: tuple[Restart, ...] = ()
    hold: LaunchGate | None = LaunchGate()
    incident: Incident | None = None
    started_at: float | None = None
    launched_at: float | None = None
    trained_at: float | None = None
    verdict: Verdict | None = None
    ended_at: float | None = None
    times: Times = field(default_factory=Times)

    @property
    def state(self) -> str:
        if self.verdict and self.ended_at is not None:
            return self.verdict.state
        if self.started_at is None:
            return PENDING
        return RESTARTING if self.hold else RUNNING

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Those of the open incident, if there is one."""
        return self.incident.failures if self.incident else ()

    @classmethod
    def new(cls, job: JobSpec, now: float) -> Ledger:
        return cls(created_at=now, tasks=dict.fromkeys(job.tasks, TaskEntry()))

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Ledger:
        failures = each(Failure.from_plain)
        return from_plain(
            cls,
            data,
            tasks=lambda tasks: {name: from_plain(TaskEntry, entry) for name, entry in tasks.items()},
            history=each(Restart.from_plain),
            times=lambda times: from_plain(Times, times),
            hold=lambda hold: from_plain(LaunchGate, hold),
            incident=lambda incident: from_plain(Incident, incident, failures=failures),
            verdict=lambda verdict: from_plain(Verdict, verdict, cause=Failure.from_plain, follow_ons=failures),
        )
