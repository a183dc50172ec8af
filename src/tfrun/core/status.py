"""A job as users see it. The field names are the keys of `-o json`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Mapping, NamedTuple

from tfrun.core import ledger as states
from tfrun.core.causes import START_FAILED, UNSCHEDULABLE, Failure
from tfrun.core.cluster import index_of, role_of
from tfrun.core.diagnosis import advice_for
from tfrun.core.framework import Framework
from tfrun.core.job import FIRST_FRAMEWORK, JobSpec
from tfrun.core.ledger import FINAL_STATES, FINISHED, HELD, LAUNCHED, Ledger, Restart
from tfrun.core.lifecycle import waiting_cause
from tfrun.core.phrases import first_line, happened
from tfrun.core.policy import Policy
from tfrun.core.progress import Progress
from tfrun.core.serialization import each, from_plain, to_plain
from tfrun.core.stacks import Stacks
from tfrun.core.timing import Times
from tfrun.core.units import format_bytes, format_duration, name_some
from tfrun.core.usage import UsageHistory
from tfrun.core.world import PRESENT, SILENT, Observed, TaskReport

STOPPED = "Stopped"


@dataclass(frozen=True)
class TaskStatus:
    name: str
    role: str
    index: int
    state: str
    attempt: int = 1
    exit_code: int | None = None
    host: str | None = None
    port: int | None = None
    pid: int | None = None
    # What it uses now, with all that it started. The peak stays after its end.
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    gpu_percent: float | None = None
    gpu_memory_bytes: int | None = None
    peak_memory_bytes: int | None = None


class Listed(NamedTuple):
    """What a list of jobs shows of one, and chooses it by."""

    name: str
    backend: str
    state: str
    running: int
    tasks: int
    created_at: float
    detail: str
    project: str
    labels: dict[str, str]


@dataclass(frozen=True)
class JobStatus:
    name: str
    backend: str
    state: str
    restarts: int = 0
    duration_s: float = 0.0
    tasks: tuple[TaskStatus, ...] = ()
    cause: Failure | None = None
    outputs: str | None = None
    framework: str = FIRST_FRAMEWORK
    command: tuple[str, ...] = ()
    resumed_from: str | None = None
    progress: Progress | None = None
    project: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    # Of a trial: its sweep's name and `--best`, its own values, and which of the `--parallel` queues it is in.
    sweep: str | None = None
    best: str | None = None
    params: dict[str, str] | None = None
    lane: int | None = None
    # What the user was told at the submission, and then by the tasks' agents.
    warnings: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    # The tasks whose last save to the store failed, and why.
    unsaved_tasks: tuple[str, ...] = ()
    save_error: str = ""
    # The size of the outputs that exist only in the supervisor's pod, until they are fetched.
    held_bytes: int | None = None
    # Whether outputs that only the supervisor held have gone with it.
    outputs_lost: bool = False
    # One line on what needs attention, the next step for a known cause, and a remark on how the job ended.
    detail: str = ""
    advice: str | None = None
    note: str = ""
    follow_ons: tuple[Failure, ...] = ()
    history: tuple[Restart, ...] = ()
    # Seconds since the epoch.
    created_at: float = 0.0
    started_at: float | None = None
    trained_at: float | None = None
    ended_at: float | None = None
    # These add up to the duration, or are all 0 where nothing counted them.
    queued_s: float = 0.0
    starting_s: float = 0.0
    training_s: float = 0.0
    # Which of the three is growing. Empty once the job has ended.
    phase: str = ""
    # Those of the last hang or long silence.
    saved_stacks: Stacks | None = None
    usage: UsageHistory | None = field(default=None, repr=False, compare=False)

    @property
    def ended(self) -> bool:
        """An ended job is Unknown if the verdict was lost with its whole record."""
        return self.state in FINAL_STATES or (self.state == states.UNKNOWN and self.ended_at is not None)

    def listed(self) -> Listed:
        progress = self.progress.in_words(1) if self.progress and not self.cause else ""
        detail = "; ".join(filter(None, [self.detail, progress]))
        detail += f"; holds {format_bytes(self.held_bytes)} to fetch" if self.held_bytes else ""
        counts = sum(task.state == states.RUNNING for task in self.tasks), len(self.tasks)
        return Listed(self.name, self.backend, self.state, *counts, self.created_at, detail, self.project, self.labels)

    def to_dict(self) -> dict[str, Any]:
        """As `-o json` prints it, which is without the long history of use."""
        plain: dict[str, Any] = to_plain(replace(self, usage=None))
        del plain["usage"]
        return plain

    def to_record(self) -> dict[str, Any]:
        """As it is stored."""
        plain: dict[str, Any] = to_plain(self)
        return plain

    def aged(self, now: float) -> JobStatus:
        """A running job's stored status, with the time since then counted to the phase that it is in."""
        duration_s = round(now - self.created_at, 3)
        if not self.phase:
            return replace(self, duration_s=duration_s)
        times = Times(self.phase, self.queued_s, self.starting_s, self.training_s).at(duration_s)
        return replace(
            self,
            duration_s=duration_s,
            queued_s=times.queued_s,
            starting_s=times.starting_s,
            training_s=times.training_s,
        )

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> JobStatus:
        return from_plain(
            cls,
            data,
            tasks=each(lambda task: from_plain(TaskStatus, task)),
            command=tuple,
            warnings=tuple,
            notices=tuple,
            unsaved_tasks=tuple,
            cause=Failure.from_plain,
            follow_ons=each(Failure.from_plain),
            history=each(Restart.from_plain),
            saved_stacks=Stacks.from_plain,
            usage=UsageHistory.from_plain,
            progress=Progress.from_plain,
        )


def job_status(
    framework: Framework,
    job: JobSpec,
    ledger: Ledger,
    observed: Observed,
    now: float,
    backend: str,
    outputs: str | None,
) -> JobStatus:
    verdict = ledger.verdict if ledger.ended_at is not None else None
    cause = verdict.cause if verdict else None
    if ledger.hold and not ledger.verdict:
        waiting = waiting_cause(job, ledger, observed, now)
        cause = waiting if waiting and observed[waiting.task or ""].reason else None
    duration_s = round((now if ledger.ended_at is None else ledger.ended_at) - ledger.created_at, 3)
    times, trial = ledger.times.at(duration_s), job.trial
    return JobStatus(
        name=job.name,
        backend=backend,
        state=ledger.state,
        restarts=ledger.attempt - 1,
        duration_s=duration_s,
        tasks=tuple(_task_status(task, ledger, observed[task]) for task in job.tasks),
        cause=cause,
        outputs=outputs,
        framework=job.framework,
        command=job.command,
        resumed_from=job.resumed_from,
        project=job.project,
        labels=job.labels,
        sweep=trial.sweep if trial else None,
        best=trial.best if trial else None,
        params=trial.params if trial else None,
        lane=trial.lane_number if trial else None,
        warnings=job.warnings,
        detail=_detail(job.policy, ledger, observed, cause, duration_s),
        advice=advice_for(framework, cause) if cause else None,
        note=verdict.note if verdict else "",
        follow_ons=verdict.follow_ons if verdict else (),
        history=ledger.history,
        created_at=ledger.created_at,
        started_at=ledger.started_at,
        trained_at=ledger.trained_at,
        ended_at=ledger.ended_at,
        queued_s=times.queued_s,
        starting_s=times.starting_s,
        training_s=times.training_s,
        phase=times.phase if ledger.ended_at is None else "",
    )


def _task_status(task: str, ledger: Ledger, report: TaskReport) -> TaskStatus:
    entry = ledger.tasks[task]
    current = report.attempt == entry.attempt
    host, _, port = (report.address or entry.address).rpartition(":")
    return TaskStatus(
        name=task,
        role=role_of(task),
        index=index_of(task),
        state=_task_state(task, ledger, report),
        attempt=entry.attempt,
        exit_code=0 if entry.phase == FINISHED else report.exit_code if current else None,
        host=host or None,
        port=int(port) if port else None,
        pid=report.pid if current else None,
    )


def _task_state(task: str, ledger: Ledger, report: TaskReport) -> str:
    entry, verdict = ledger.tasks[task], ledger.verdict
    current = report.attempt == entry.attempt
    if entry.phase == FINISHED:
        return states.SUCCEEDED
    if ledger.ended_at is None:
        if report.presence == SILENT and entry.phase == LAUNCHED:
            return states.UNKNOWN
        if current and report.presence == PRESENT and report.running:
            return states.RUNNING
    if (current and report.failure) or (verdict and verdict.cause and verdict.cause.task == task):
        return states.FAILED
    if current and report.exit_code == 0 and not report.stopped_by_us:
        return states.SUCCEEDED
    starting = entry.phase == HELD or (entry.phase == LAUNCHED and not current)
    return states.PENDING if starting and not verdict else STOPPED


def _detail(policy: Policy, ledger: Ledger, observed: Observed, cause: Failure | None, duration_s: float) -> str:
    if cause:
        lists_tasks = ledger.hold and cause.kind in (UNSCHEDULABLE, START_FAILED)
        who = f"{cause.who}: " if cause.task and not lists_tasks else ""
        return who + first_line(cause.message)
    if ledger.ended_at is not None:
        return f"{'took' if ledger.state == states.SUCCEEDED else 'after'} {format_duration(duration_s)}"
    if ledger.verdict:
        return "stopping"
    launched = [task for task, entry in ledger.tasks.items() if entry.phase == LAUNCHED]
    silent = [task for task in launched if observed[task].presence == SILENT]
    if silent:
        return f"out of touch with {name_some(silent)}"
    busy = [task for task in launched if role_of(task) in policy.trainers and not observed[task].saving]
    if not busy and (saving := [task for task in launched if observed[task].saving]):
        return f"saving the outputs of {name_some(saving)}"
    if ledger.trained_at is not None:
        follower = next((role_of(task) for task in launched if role_of(task) in policy.followers), None)
        return f"trained; waiting for the {follower}" if follower else "trained; stopping the servers"
    if any(entry.phase == FINISHED and role_of(task) in policy.trainers for task, entry in ledger.tasks.items()):
        return f"waiting for {name_some([task for task in launched if role_of(task) in policy.trainers])} to finish"
    if ledger.history:
        return f"attempt {ledger.attempt}, after {happened(ledger.history[-1].cause)}"
    return "starting" if ledger.hold else ""
