"""A run's ledger, from its pods alone.

Nobody keeps a ledger between looks. The pods say when each was placed, started and ended, so the lifecycle is
taken through those moments again, and a client that looks an hour late reaches the verdict of one that watched.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.job import JobSpec
from tfrun.core.ledger import LaunchGate, Ledger, TaskEntry
from tfrun.core.lifecycle import decide
from tfrun.core.policy import Policy
from tfrun.core.world import ABSENT, PRESENT, Observed, TaskReport
from tfrun.kube.pod_status import DELETED, PodTimes


@dataclass(frozen=True)
class Story:
    """A task as it is now, and when it came to be so."""

    report: TaskReport
    times: PodTimes

    @property
    def ended_at(self) -> float | None:
        return self.report.failure.at if self.report.failure else self.times.ended_at

    @property
    def moments(self) -> list[float]:
        return [at for at in (self.times.placed_at, self.times.started_at, self.ended_at) if at is not None]

    def as_of(self, at: float, with_ends: bool) -> TaskReport:
        report, times, ended_at = self.report, self.times, self.ended_at
        if ended_at is not None and (ended_at < at or (with_ends and ended_at == at)):
            return report
        before = TaskReport(PRESENT, report.placement, report.address)
        if times.started_at is not None and times.started_at <= at:
            return replace(before, ready_for=1, attempt=1, running=True)
        return before if times.placed_at is not None and times.placed_at <= at else replace(before, presence=ABSENT)


def never_restarting(policy: Policy) -> Policy:
    """With no rule, every failure fails the job. The pods' own deadline keeps --timeout, watched or not."""
    return replace(policy, rules=(), max_restarts=0, max_free_restarts=0, timeout_s=None, hang_timeout_s=None)


def deleted_story(task: str, address: str, others: Mapping[str, Story], created_at: float, now: float) -> Story:
    """A pod that has gone does not say when. If all that failed only lost a peer, it went before they did."""
    failures = [story.report.failure for story in others.values() if story.report.failure]
    blamed = failures and all(failure.peer_lost for failure in failures)
    at = min(failure.at for failure in failures) if blamed else now
    report = TaskReport(address=address, attempt=1, failure=Failure(task, causes.LOST, DELETED, at, 1))
    return Story(report, PodTimes(created_at, created_at, at))


def replay(
    job: JobSpec, stories: Mapping[str, Story], created_at: float, now: float, cancelled: bool = False
) -> tuple[Ledger, Observed]:
    """The ledger and the tasks now. A ledger with a verdict has ended, as if what still runs had been stopped."""
    moments = sorted({at for story in stories.values() for at in story.moments})
    ends = {story.ended_at for story in stories.values()}
    now = max(now, created_at, *moments)
    # A wait that nobody cut short, and that has since come to its end, is no reason to fail a job.
    without_timeouts = replace(job, policy=replace(job.policy, start_timeout_s=None, evaluator_timeout_s=math.inf))
    entries = {task: TaskEntry(address=stories[task].report.address) for task in job.tasks}
    # Pods have no start barrier: each task is launched when its own container is.
    ledger = Ledger(created_at, entries, hold=LaunchGate(together=False))
    for at, next_at in zip(moments, [*moments[1:], now], strict=False):
        # A task that starts and ends within one second must be seen running first.
        for with_ends in (False, True) if at in ends else (True,):
            observed = Observed({task: story.as_of(at, with_ends) for task, story in stories.items()})
            ledger, desired = decide(without_timeouts, ledger, observed, at)
        while desired.wake_at is not None and desired.wake_at < next_at:
            ledger, desired = decide(without_timeouts, ledger, observed, desired.wake_at)
    observed = Observed({task: story.report for task, story in stories.items()})
    ledger, _ = decide(job, ledger, observed, now)
    if cancelled:
        ledger, _ = decide(job, ledger, replace(observed, cancelled=True), now)
    if ledger.verdict:
        observed = Observed({task: _stopped(report) for task, report in observed.tasks.items()})
        ledger, _ = decide(job, ledger, observed, now)
    return ledger, observed


def _stopped(report: TaskReport) -> TaskReport:
    return replace(report, running=False, stopped_by_us=True) if report.running else report
