"""What follows from a failure: a restart of some tasks or of all, doing without a task, or the end."""

from __future__ import annotations

import math
from dataclasses import replace

from tfrun.core import causes, evidence
from tfrun.core.cluster import role_of
from tfrun.core.ledger import (
    FAILED,
    FINISHED,
    GIVEN_UP,
    HELD,
    LAUNCHED,
    RESTART_LIMIT,
    Incident,
    LaunchGate,
    Ledger,
    Restart,
    Verdict,
)
from tfrun.core.lifecycle.look import (
    Look,
    awaited_in,
    conclude,
    deciders_in,
    drop_failures,
    hold_tasks,
    members_of,
    set_phase,
)
from tfrun.core.policy import FAIL, IGNORE, RESTART, RESTART_FREE, Policy, Rule
from tfrun.core.units import plural
from tfrun.core.world import PRESENT

_RESTARTS_REMEMBERED = 50


def count_relapses(look: Look, ledger: Ledger) -> Ledger:
    """The platform has restarted these by itself, or is about to. All that is left to decide is the budget."""
    for task, entry in ledger.tasks.items():
        report = look.observed[task]
        cause, new = report.last_relapse, report.relapses - entry.relapses
        if cause is None or cause.attempt != entry.attempt or new <= 0 or ledger.trained_at is not None:
            continue
        if entry.phase not in (HELD, LAUNCHED) or cause.at > _decided_at(look, ledger):
            continue
        allowed = min(new, look.policy.max_restarts - ledger.counted_restarts)
        if allowed > 0:
            restart = Restart(ledger.attempt + allowed, look.now, evidence.brief(cause), (task,))
            ledger = replace(
                ledger,
                tasks={**ledger.tasks, task: replace(entry, relapses=entry.relapses + allowed)},
                attempt=restart.attempt,
                counted_restarts=ledger.counted_restarts + allowed,
                history=(*ledger.history, restart)[-_RESTARTS_REMEMBERED:],
            )
        if allowed < new:
            ledger = _out_of_restarts(look, ledger, Incident(look.now, (cause,)))
            if ledger.verdict:
                break
    return ledger


def gather(look: Look, ledger: Ledger) -> Ledger:
    found, ignored = [], []
    for task, entry in ledger.tasks.items():
        if entry.phase in (HELD, LAUNCHED) and (ledger.trained_at is None or role_of(task) in look.policy.followers):
            failure = evidence.failure_of(task, entry, look.observed[task], look.now)
            if failure and look.policy.action_for(failure) == IGNORE:
                ignored.append(task)
            elif failure:
                found.append(failure)
    if found:
        decided_at = _decided_at(look, ledger)
        found = [each for each in found if each.at <= decided_at or role_of(each.task or "") in look.policy.followers]
    hang = None if found else evidence.hang(look.policy, ledger, look.observed, look.now)
    incident = evidence.add_failures(look.policy, ledger, [hang] if hang else found, look.observed, look.now)
    return replace(set_phase(ledger, ignored, GIVEN_UP), incident=incident)


def _decided_at(look: Look, ledger: Ledger) -> float:
    """When the last deciding task exited well, if all have and that is known. Later failures change nothing."""
    times = []
    for task in deciders_in(look.policy, ledger):
        entry, report = ledger.tasks[task], look.observed[task]
        if entry.is_saving and evidence.failure_of(task, entry, report, look.now) is None:
            times.append(entry.exited_at)
        elif entry.phase in (HELD, LAUNCHED) and not (report.attempt == entry.attempt and report.exited_well):
            return math.inf
        elif entry.phase != GIVEN_UP and (entry.phase != FINISHED or report.attempt):
            times.append(report.exited_at)
    return max((math.inf if at is None else at for at in times), default=math.inf)


def judge(look: Look, ledger: Ledger) -> Ledger:
    incident, policy = ledger.incident, look.policy
    if incident is None or look.now < evidence.settles_at(policy, ledger, incident, look.observed):
        return ledger
    rule = policy.rule_for(incident.failures[0])
    action = RESTART_FREE if _has_free_restart(policy, ledger, rule) else rule.action
    if action == FAIL:
        return _fail(look, ledger, incident)
    if action == RESTART and ledger.counted_restarts >= policy.max_restarts:
        return _out_of_restarts(look, ledger, incident)
    if action != RESTART and ledger.free_restarts >= policy.max_free_restarts:
        note = f"It had already been preempted or lost {plural(ledger.free_restarts, 'time')}, which is the limit."
        return _fail(look, ledger, incident, note)
    return _restart(look, ledger, incident, counted=action == RESTART)


def _has_free_restart(policy: Policy, ledger: Ledger, rule: Rule) -> bool:
    if not rule.free_in_a_row or ledger.free_restarts >= policy.max_free_restarts:
        return False
    latest = ledger.history[-rule.free_in_a_row :]
    return len(latest) < rule.free_in_a_row or not all(rule.matches(restart.cause) for restart in latest)


def _out_of_restarts(look: Look, ledger: Ledger, incident: Incident) -> Ledger:
    most = look.policy.max_restarts
    note = f"It had used its {plural(most, 'restart')} (--max-restarts)." if most else ""
    return _fail(look, ledger, incident, note, RESTART_LIMIT)


def _fail(look: Look, ledger: Ledger, incident: Incident, note: str = "", limit: str = "") -> Ledger:
    cause, *rest = incident.failures
    if _can_spare(look.policy, ledger, cause.task or ""):
        # The others of the incident are then judged on their own.
        return drop_failures(set_phase(ledger, [cause.task or ""], GIVEN_UP), [cause.task or ""])
    follow_ons = tuple(map(evidence.brief, rest))
    return conclude(ledger, Verdict(FAILED, _grace_after(look.policy, incident), cause, follow_ons, note, limit))


def _can_spare(policy: Policy, ledger: Ledger, task: str) -> bool:
    if not policy.tolerated_failures or role_of(task) not in policy.expendable:
        return False
    phases = [entry.phase for name, entry in ledger.tasks.items() if role_of(name) == role_of(task)]
    return phases.count(GIVEN_UP) < min(policy.tolerated_failures, len(phases) - 1)


def _restart(look: Look, ledger: Ledger, incident: Incident, counted: bool) -> Ledger:
    policy, cause = look.policy, incident.failures[0]
    failed = [failure.task or "" for failure in incident.failures]
    alone = all(role_of(task) in policy.restart_alone for task in failed)
    # Any task may be the cause of a hang. And if all are already restarting, the failed ones join them.
    together = not alone or cause.kind == causes.HANG or bool(ledger.hold and ledger.hold.together)
    was_healthy = ledger.launched_at is not None and look.now - ledger.launched_at >= policy.healthy_s
    in_a_row = (0 if was_healthy else ledger.restarts_in_a_row) + int(counted)
    delay_s = policy.delay_s(in_a_row) if counted else 0.0
    attempt = ledger.attempt + 1
    restart = Restart(attempt, look.now, evidence.brief(cause), () if together else tuple(failed), counted, delay_s)
    return replace(
        hold_tasks(ledger, members_of(policy, ledger) if together else failed, attempt),
        attempt=attempt,
        counted_restarts=ledger.counted_restarts + int(counted),
        free_restarts=ledger.free_restarts + int(not counted),
        restarts_in_a_row=in_a_row,
        history=(*ledger.history, restart)[-_RESTARTS_REMEMBERED:],
        hold=LaunchGate(together, look.now + delay_s, _grace_after(policy, incident)),
        incident=None,
    )


def _grace_after(policy: Policy, incident: Incident) -> float:
    # A task that waits in a broken collective ignores SIGTERM. After a preemption, though, peers may be saving.
    broken = any(role_of(failure.task or "") in policy.collective for failure in incident.failures)
    cause = incident.failures[0]
    may_be_saving = cause.kind == causes.PREEMPTED or bool(policy.rule_for(cause).requested)
    return 0.0 if broken and not may_be_saving else policy.grace_s


def address_changed(look: Look, ledger: Ledger) -> bool:
    """Whether a task that restarts alone has come back where its running peers will not find it."""
    return any(
        role_of(task) not in look.policy.followers
        and look.observed[task].presence == PRESENT
        and look.observed[task].address != ledger.tasks[task].address
        for task in awaited_in(look.policy, ledger)
    )


def widen_restart(look: Look, ledger: Ledger, hold: LaunchGate) -> Ledger:
    members = members_of(look.policy, ledger)
    # Two tasks may restart alone at once, and one of them may already be running the newest attempt.
    taken = any(ledger.tasks[task].attempt == ledger.attempt and ledger.tasks[task].phase != HELD for task in members)
    attempt = ledger.attempt + int(taken)
    widened = replace(ledger.history[-1], attempt=attempt, tasks=())
    return replace(
        hold_tasks(ledger, members, attempt),
        attempt=attempt,
        history=(*(ledger.history if taken else ledger.history[:-1]), widened)[-_RESTARTS_REMEMBERED:],
        hold=replace(hold, together=True, grace_s=look.policy.grace_s),
    )
