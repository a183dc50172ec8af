"""The one place that decides what a start, a failure, a restart and success mean.

A driver calls `decide`, saves the ledger, and only then moves the world toward what is desired.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Iterator

from tfrun.core import causes, evidence
from tfrun.core.causes import Failure
from tfrun.core.cluster import EVALUATOR, WORKER, cluster_roles, role_of
from tfrun.core.job import JobSpec
from tfrun.core.ledger import (
    CANCELLED,
    FAILED,
    FINISHED,
    GIVEN_UP,
    HELD,
    LAUNCHED,
    RESTART_LIMIT,
    RUN_LIMIT,
    START_LIMIT,
    SUCCEEDED,
    Hold,
    Incident,
    Ledger,
    Restart,
    Verdict,
)
from tfrun.core.policy import FAIL, IGNORE, RESTART, Policy
from tfrun.core.units import format_duration, name_some, plural
from tfrun.core.world import ABSENT, PREPARE, PRESENT, RELEASE, RUN, STOP, Desired, Observed, Order

_RESTARTS_REMEMBERED = 50


@dataclass(frozen=True)
class _Look:
    """All that one decision is made from, besides the ledger."""

    job: JobSpec
    policy: Policy
    observed: Observed
    now: float


def decide(job: JobSpec, ledger: Ledger, observed: Observed, now: float) -> tuple[Ledger, Desired]:
    """Return the next ledger, and what each task should be doing. An unchanged ledger is the same object."""
    look = _Look(job, job.policy, observed, now)
    # A late step can open the way for an early one, and no report or deadline would come to prompt it.
    previous, decided = ledger, _advance(look, ledger)
    while decided != previous:
        previous, decided = decided, _advance(look, decided)
    ledger = ledger if decided == ledger else replace(decided, sequence=ledger.sequence + 1)
    due = [at for at in _deadlines(look, ledger) if at is not None and now < at < math.inf]
    return ledger, Desired(_orders(look, ledger), min(due, default=None))


def waiting_cause(job: JobSpec, ledger: Ledger, observed: Observed, now: float) -> Failure | None:
    """What the held tasks lack, if they lack anything."""
    held = _awaited(job.policy, ledger)
    unplaced = [task for task in held if observed[task].presence != PRESENT]
    unready = [task for task in held if observed[task].ready_for != ledger.tasks[task].attempt]
    missing = unplaced or unready
    if not missing:
        return None
    task = next((task for task in missing if observed[task].reason), missing[0])
    message = f"{name_some(missing)} {'had no machine' if unplaced else 'did not get ready'}"
    if observed[task].reason:
        message += f": {observed[task].reason}"
    kind = causes.UNSCHEDULABLE if unplaced else causes.START_FAILED
    return Failure(task, kind, message, now, ledger.attempt)


def _advance(look: _Look, ledger: Ledger) -> Ledger:
    steps = (_cancel, _count_relapses, _note_finishes, _gather, _note_success, _judge, _wind_down, _launch, _time_out)
    for step in steps:
        if ledger.verdict is None:
            ledger = step(look, ledger)
    return _end(look, _keep_time(look, ledger))


def _cancel(look: _Look, ledger: Ledger) -> Ledger:
    return _conclude(ledger, Verdict(CANCELLED, look.policy.grace_s)) if look.observed.cancelled else ledger


def _count_relapses(look: _Look, ledger: Ledger) -> Ledger:
    """The platform has restarted these by itself, or is about to. All that is left to decide is the budget."""
    for task, entry in ledger.tasks.items():
        report = look.observed[task]
        cause, new = report.last_relapse, report.relapses - entry.relapses
        if cause is None or cause.attempt != entry.attempt or new <= 0 or ledger.trained_at is not None:
            continue
        if entry.phase not in (HELD, LAUNCHED):
            continue
        if ledger.counted_restarts + new > look.policy.max_restarts:
            ledger = _out_of_restarts(look, ledger, Incident(look.now, (cause,)))
            if ledger.verdict:
                return ledger
            continue
        restart = Restart(ledger.attempt + new, look.now, evidence.brief(cause), (task,))
        ledger = replace(
            ledger,
            tasks={**ledger.tasks, task: replace(entry, relapses=report.relapses)},
            attempt=restart.attempt,
            counted_restarts=ledger.counted_restarts + new,
            history=(*ledger.history, restart)[-_RESTARTS_REMEMBERED:],
        )
    return ledger


def _note_finishes(look: _Look, ledger: Ledger) -> Ledger:
    finished = []
    # An exit code of 0 can follow the platform's SIGTERM, and a late report may not mention that.
    failed = {failure.task for failure in _failures(ledger) if failure.kind != causes.ERROR}
    for task, entry in ledger.tasks.items():
        report = look.observed[task]
        exited_well = report.exit_code == 0 and not (report.running or report.failure or report.stopped_by_us)
        if entry.phase == LAUNCHED and report.attempt == entry.attempt and exited_well and task not in failed:
            finished.append(task)
    return _drop_failures(_set_phase(ledger, finished, FINISHED), finished)


def _gather(look: _Look, ledger: Ledger) -> Ledger:
    found, ignored = [], []
    for task, entry in ledger.tasks.items():
        if entry.phase in (HELD, LAUNCHED) and (ledger.trained_at is None or role_of(task) == EVALUATOR):
            failure = evidence.failure_of(task, entry, look.observed[task], look.now)
            if failure and look.policy.action_for(failure) == IGNORE:
                ignored.append(task)
            elif failure:
                found.append(failure)
    hang = None if found else evidence.hang(look.policy, ledger, look.observed, look.now)
    incident = evidence.add_failures(look.policy, ledger, [hang] if hang else found, look.observed, look.now)
    return replace(_set_phase(ledger, ignored, GIVEN_UP), incident=incident)


def _note_success(look: _Look, ledger: Ledger) -> Ledger:
    if ledger.trained_at is not None:
        return ledger
    # A deciding task that the job has gone on without leaves the decision to the rest of its role.
    deciders = [
        role_of(name) if name in ledger.tasks and ledger.tasks[name].phase == GIVEN_UP else name
        for name in look.policy.deciders
    ]
    phases = [entry.phase for task, entry in ledger.tasks.items() if task in deciders or role_of(task) in deciders]
    if FINISHED not in phases or HELD in phases or LAUNCHED in phases:
        return ledger
    if ledger.incident and look.policy.action_for(ledger.incident.failures[0]) == FAIL:
        return ledger
    # Training is over, so only the evaluator is still worth restarting.
    spare = [task for task in ledger.tasks if role_of(task) != EVALUATOR]
    ledger = _set_phase(ledger, [task for task in spare if ledger.tasks[task].phase == HELD], GIVEN_UP)
    hold = ledger.hold if _awaited(look.policy, ledger) else None
    return replace(_drop_failures(ledger, spare), trained_at=look.now, hold=hold)


def _judge(look: _Look, ledger: Ledger) -> Ledger:
    incident, policy = ledger.incident, look.policy
    if incident is None or look.now < evidence.settles_at(policy, ledger, incident, look.observed):
        return ledger
    action = policy.action_for(incident.failures[0])
    if action == FAIL:
        return _fail(look, ledger, incident)
    if action == RESTART and ledger.counted_restarts >= policy.max_restarts:
        return _out_of_restarts(look, ledger, incident)
    if action != RESTART and ledger.free_restarts >= policy.max_free_restarts:
        note = f"It had already lost a machine {plural(ledger.free_restarts, 'time')}, which is the limit."
        return _fail(look, ledger, incident, note)
    return _restart(look, ledger, incident, counted=action == RESTART)


def _out_of_restarts(look: _Look, ledger: Ledger, incident: Incident) -> Ledger:
    most = look.policy.max_restarts
    note = f"It had used its {plural(most, 'restart')} (--max-restarts)." if most else ""
    return _fail(look, ledger, incident, note, RESTART_LIMIT)


def _fail(look: _Look, ledger: Ledger, incident: Incident, note: str = "", limit: str = "") -> Ledger:
    cause, *rest = incident.failures
    if _can_spare(look.policy, ledger, cause.task or ""):
        # The others of the incident are then judged on their own.
        return _drop_failures(_set_phase(ledger, [cause.task or ""], GIVEN_UP), [cause.task or ""])
    follow_ons = tuple(map(evidence.brief, rest))
    return _conclude(ledger, Verdict(FAILED, _grace_after(look.policy, incident), cause, follow_ons, note, limit))


def _can_spare(policy: Policy, ledger: Ledger, task: str) -> bool:
    if not policy.tolerated_failures or role_of(task) != WORKER:
        return False
    phases = [entry.phase for name, entry in ledger.tasks.items() if role_of(name) == WORKER]
    return phases.count(GIVEN_UP) < min(policy.tolerated_failures, len(phases) - 1)


def _restart(look: _Look, ledger: Ledger, incident: Incident, counted: bool) -> Ledger:
    policy, cause = look.policy, incident.failures[0]
    failed = [failure.task or "" for failure in incident.failures]
    alone = all(role_of(task) in policy.restart_alone for task in failed)
    # A hang may lie in any task, and a start of all that is under way takes the failed ones along.
    together = not alone or cause.kind == causes.HANG or bool(ledger.hold and ledger.hold.together)
    was_healthy = ledger.launched_at is not None and look.now - ledger.launched_at >= policy.healthy_s
    in_a_row = (0 if was_healthy else ledger.restarts_in_a_row) + int(counted)
    delay_s = policy.delay_s(in_a_row) if counted else 0.0
    attempt = ledger.attempt + 1
    restart = Restart(attempt, look.now, evidence.brief(cause), () if together else tuple(failed), counted, delay_s)
    return replace(
        _hold_tasks(ledger, _members(policy, ledger) if together else failed, attempt),
        attempt=attempt,
        counted_restarts=ledger.counted_restarts + int(counted),
        free_restarts=ledger.free_restarts + int(not counted),
        restarts_in_a_row=in_a_row,
        history=(*ledger.history, restart)[-_RESTARTS_REMEMBERED:],
        hold=Hold(together, look.now + delay_s, _grace_after(policy, incident)),
        incident=None,
    )


def _grace_after(policy: Policy, incident: Incident) -> float:
    # TensorFlow swallows SIGTERM inside a collective. After a preemption, though, peers may be saving.
    broken = any(role_of(failure.task or "") in policy.collective for failure in incident.failures)
    return 0.0 if broken and incident.failures[0].kind != causes.PREEMPTED else policy.grace_s


def _wind_down(look: _Look, ledger: Ledger) -> Ledger:
    if ledger.trained_at is None or ledger.incident:
        return ledger
    policy, waited_s = look.policy, look.now - ledger.trained_at
    left = {role_of(task) for task in _members(policy, ledger) if ledger.tasks[task].phase in (HELD, LAUNCHED)}
    if EVALUATOR in left:
        if look.now < ledger.trained_at + policy.evaluator_timeout_s:
            return ledger
        note = f"The evaluator was stopped {format_duration(waited_s)} after training (--evaluator-timeout)."
        return _conclude(ledger, Verdict(SUCCEEDED, policy.grace_s, note=note))
    if left and look.now < ledger.trained_at + policy.linger_s:
        return ledger
    watching = any(role_of(task) in policy.bystanders and look.observed[task].running for task in ledger.tasks)
    if watching and look.now < ledger.trained_at + policy.bystander_linger_s:
        return ledger
    return _conclude(ledger, Verdict(SUCCEEDED, policy.grace_s))


def _launch(look: _Look, ledger: Ledger) -> Ledger:
    if ledger.incident:
        return ledger
    if ledger.hold and not ledger.hold.together and _address_changed(look, ledger):
        ledger = _widen_restart(look, ledger, ledger.hold)
    hold = ledger.hold
    ready = [
        task
        for task, entry in ledger.tasks.items()
        if entry.phase == HELD
        and look.observed[task].presence == PRESENT
        and look.observed[task].ready_for == entry.attempt
    ]
    if hold:
        awaited, members = set(_awaited(look.policy, ledger)), _members(look.policy, ledger)
        if look.now < hold.not_before or (hold.together and look.policy.barrier and not awaited.issubset(ready)):
            ready = []
        if awaited.issubset(ready):
            started_at = look.now if ledger.started_at is None else ledger.started_at
            ledger = replace(ledger, hold=None, started_at=started_at, launched_at=look.now)
        elif all(look.observed[task].presence == ABSENT for task in members):
            # A job that has been sent back to its queue holds no machine, and may wait there for hours again.
            ledger = replace(ledger, hold=replace(hold, placed_at=None))
        elif hold.placed_at is None and any(look.observed[task].presence == PRESENT for task in members):
            ledger = replace(ledger, hold=replace(hold, placed_at=max(look.now, hold.not_before)))
    launched = {
        task: replace(
            ledger.tasks[task],
            phase=LAUNCHED,
            placement=look.observed[task].placement,
            address=look.observed[task].address,
        )
        for task in ready
    }
    return replace(ledger, tasks={**ledger.tasks, **launched}) if launched else ledger


def _address_changed(look: _Look, ledger: Ledger) -> bool:
    """Whether a task that restarts alone has come back where its running peers will not find it."""
    listed = cluster_roles(look.job.counts)
    return any(
        role_of(task) in listed
        and role_of(task) != EVALUATOR
        and look.observed[task].presence == PRESENT
        and look.observed[task].address != ledger.tasks[task].address
        for task in _awaited(look.policy, ledger)
    )


def _widen_restart(look: _Look, ledger: Ledger, hold: Hold) -> Ledger:
    members = _members(look.policy, ledger)
    # Two tasks may restart alone at once, and one of them may already be running the newest attempt.
    taken = any(ledger.tasks[task].attempt == ledger.attempt and ledger.tasks[task].phase != HELD for task in members)
    attempt = ledger.attempt + int(taken)
    widened = replace(ledger.history[-1], attempt=attempt, tasks=())
    return replace(
        _hold_tasks(ledger, members, attempt),
        attempt=attempt,
        history=(*(ledger.history if taken else ledger.history[:-1]), widened)[-_RESTARTS_REMEMBERED:],
        hold=replace(hold, together=True, grace_s=look.policy.grace_s),
    )


def _time_out(look: _Look, ledger: Ledger) -> Ledger:
    policy = look.policy
    if ledger.trained_at is not None:
        return ledger
    if look.now >= _run_deadline(policy, ledger):
        message = f"it ran for longer than its --timeout of {format_duration(policy.timeout_s or 0)}"
        cause = Failure(None, causes.TIMEOUT, message, look.now, ledger.attempt)
        return _conclude(ledger, Verdict(FAILED, policy.grace_s, cause, limit=RUN_LIMIT))
    if look.now >= _start_deadline(policy, ledger):
        missing = waiting_cause(look.job, ledger, look.observed, look.now)
        if missing:
            note = f"It waited {format_duration(policy.start_timeout_s or 0)} (--start-timeout)."
            return _conclude(ledger, Verdict(FAILED, policy.grace_s, missing, note=note, limit=START_LIMIT))
    return ledger


def _keep_time(look: _Look, ledger: Ledger) -> Ledger:
    if ledger.verdict:
        return ledger
    placed = all(look.observed[task].presence != ABSENT for task in _awaited(look.policy, ledger))
    held = ledger.hold is not None and (ledger.hold.together or ledger.started_at is None)
    times = ledger.times.seeing(look.now - ledger.created_at, held, placed)
    return ledger if times is ledger.times else replace(ledger, times=times)


def _end(look: _Look, ledger: Ledger) -> Ledger:
    if ledger.verdict is None or ledger.ended_at is not None:
        return ledger
    if any(look.observed[task].may_be_running for task in ledger.tasks):
        return ledger
    return replace(ledger, ended_at=look.now)


def _orders(look: _Look, ledger: Ledger) -> dict[str, Order]:
    policy, hold = look.policy, ledger.hold
    if ledger.verdict:
        action = STOP if ledger.ended_at is None else RELEASE
        grace_s = 0.0 if look.observed.at_once else ledger.verdict.grace_s
        return {task: Order(action, entry.attempt, grace_s) for task, entry in ledger.tasks.items()}
    # What a stopping task writes must reach the store before any task reads from it.
    clear = not any(_is_still_stopping(look, ledger, task) for task in _awaited(policy, ledger))
    too_soon = not policy.barrier and hold is not None and look.now < hold.not_before
    lingered = ledger.trained_at is not None and look.now >= ledger.trained_at + policy.linger_s
    orders = {}
    for task, entry in ledger.tasks.items():
        if entry.phase == HELD:
            own_turn = not (hold and hold.together) and not _is_still_stopping(look, ledger, task)
            action = PREPARE if (clear or own_turn) and not too_soon else STOP
            orders[task] = Order(action, entry.attempt, hold.grace_s if hold else 0.0, needs_machine=True)
        elif entry.phase == LAUNCHED and not (lingered and role_of(task) not in (EVALUATOR, *policy.bystanders)):
            orders[task] = Order(RUN, entry.attempt, needs_machine=True)
        else:
            orders[task] = Order(STOP, entry.attempt, policy.grace_s)
    return orders


def _is_still_stopping(look: _Look, ledger: Ledger, task: str) -> bool:
    report = look.observed[task]
    return report.may_be_running and (look.policy.barrier or report.attempt != ledger.tasks[task].attempt)


def _deadlines(look: _Look, ledger: Ledger) -> Iterator[float | None]:
    policy = look.policy
    if ledger.verdict:
        return
    yield _run_deadline(policy, ledger)
    yield _start_deadline(policy, ledger)
    yield evidence.hang_due_at(policy, ledger, look.observed, look.now)
    if ledger.hold:
        yield ledger.hold.not_before
    if ledger.incident:
        yield evidence.settles_at(policy, ledger, ledger.incident, look.observed)
    if ledger.trained_at is not None:
        yield ledger.trained_at + policy.linger_s
        yield ledger.trained_at + policy.bystander_linger_s
        yield ledger.trained_at + policy.evaluator_timeout_s


def _run_deadline(policy: Policy, ledger: Ledger) -> float:
    since = ledger.created_at if policy.timeout_counts_waiting else ledger.started_at
    return math.inf if policy.timeout_s is None or since is None else since + policy.timeout_s


def _start_deadline(policy: Policy, ledger: Ledger) -> float:
    if policy.start_timeout_s is None or ledger.hold is None or ledger.hold.placed_at is None:
        return math.inf
    return ledger.hold.placed_at + policy.start_timeout_s


def _members(policy: Policy, ledger: Ledger) -> list[str]:
    return [task for task in ledger.tasks if role_of(task) not in policy.bystanders]


def _awaited(policy: Policy, ledger: Ledger) -> list[str]:
    return [
        task for task, entry in ledger.tasks.items() if entry.phase == HELD and role_of(task) not in policy.bystanders
    ]


def _failures(ledger: Ledger) -> tuple[Failure, ...]:
    return ledger.incident.failures if ledger.incident else ()


def _drop_failures(ledger: Ledger, tasks: list[str]) -> Ledger:
    if ledger.incident is None or not tasks:
        return ledger
    dropped = set(tasks)
    kept = tuple(failure for failure in ledger.incident.failures if failure.task not in dropped)
    return replace(ledger, incident=replace(ledger.incident, failures=kept) if kept else None)


def _set_phase(ledger: Ledger, tasks: list[str], phase: str) -> Ledger:
    changed = {task: replace(ledger.tasks[task], phase=phase) for task in tasks}
    return replace(ledger, tasks={**ledger.tasks, **changed}) if changed else ledger


def _hold_tasks(ledger: Ledger, tasks: list[str], attempt: int) -> Ledger:
    held = {task: replace(ledger.tasks[task], attempt=attempt, phase=HELD, relapses=0) for task in tasks}
    return replace(ledger, tasks={**ledger.tasks, **held})


def _conclude(ledger: Ledger, verdict: Verdict) -> Ledger:
    return replace(ledger, verdict=verdict, incident=None)
