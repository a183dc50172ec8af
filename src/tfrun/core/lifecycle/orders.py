"""What a ledger asks of each task, and when it must be looked at again."""

from __future__ import annotations

import math
from typing import Iterator

from tfrun.core import evidence
from tfrun.core.cluster import role_of
from tfrun.core.ledger import (
    HELD,
    LAUNCHED,
    Ledger,
)
from tfrun.core.lifecycle.look import (
    Look,
    awaited_in,
)
from tfrun.core.policy import Policy
from tfrun.core.world import PREPARE, RELEASE, RUN, STOP, Order

_STACKS_WAIT_S = 10.0


def orders_for(look: Look, ledger: Ledger) -> dict[str, Order]:
    policy, hold = look.policy, ledger.hold
    if ledger.verdict:
        action = STOP if ledger.ended_at is None else RELEASE
        grace_s = 0.0 if look.observed.at_once else ledger.verdict.grace_s
        return {task: Order(action, entry.attempt, grace_s) for task, entry in ledger.tasks.items()}
    # What a stopping task writes must reach the store before any task reads from it.
    clear = not any(_is_still_stopping(look, ledger, task) for task in awaited_in(policy, ledger))
    too_soon = not policy.barrier and hold is not None and look.now < hold.not_before
    lingered = ledger.trained_at is not None and look.now >= ledger.trained_at + policy.linger_s
    orders = {}
    for task, entry in ledger.tasks.items():
        if entry.phase == HELD:
            own_turn = not (hold and hold.together) and not _is_still_stopping(look, ledger, task)
            action = PREPARE if (clear or own_turn) and not too_soon else STOP
            orders[task] = Order(action, entry.attempt, hold.grace_s if hold else 0.0, needs_machine=True)
        elif entry.phase == LAUNCHED and (
            not lingered or entry.is_saving or role_of(task) in (*policy.followers, *policy.bystanders)
        ):
            orders[task] = Order(RUN, entry.attempt, needs_machine=True)
        else:
            orders[task] = Order(STOP, entry.attempt, policy.grace_s)
    return orders


def _is_still_stopping(look: Look, ledger: Ledger, task: str) -> bool:
    report = look.observed[task]
    return report.may_be_running and (look.policy.barrier or report.attempt != ledger.tasks[task].attempt)


def deadlines(look: Look, ledger: Ledger) -> Iterator[float | None]:
    policy = look.policy
    if ledger.verdict:
        return
    yield run_deadline(policy, ledger)
    yield timeout_verdict_at(look, ledger)
    yield start_deadline(policy, ledger)
    yield evidence.hang_due_at(policy, ledger, look.observed, look.now)
    if ledger.hold:
        yield ledger.hold.not_before
    if ledger.incident:
        yield evidence.settles_at(policy, ledger, ledger.incident, look.observed)
    if ledger.trained_at is not None:
        yield ledger.trained_at + policy.linger_s
        yield ledger.trained_at + policy.bystander_linger_s
        yield ledger.trained_at + policy.evaluator_timeout_s


def run_deadline(policy: Policy, ledger: Ledger) -> float:
    since = ledger.created_at if policy.timeout_counts_waiting else ledger.started_at
    return math.inf if policy.timeout_s is None or since is None else since + policy.timeout_s


def timeout_verdict_at(look: Look, ledger: Ledger) -> float:
    """The run's deadline, or a little later while the driver is still saving the tasks' stacks."""
    deadline = run_deadline(look.policy, ledger)
    waits = deadline < math.inf and any(report.stacks_wanted for report in look.observed.tasks.values())
    return deadline + _STACKS_WAIT_S if waits else deadline


def start_deadline(policy: Policy, ledger: Ledger) -> float:
    if policy.start_timeout_s is None or ledger.hold is None or ledger.hold.placed_at is None:
        return math.inf
    if not evidence.holds_up_training(policy, ledger):
        return math.inf
    return ledger.hold.placed_at + policy.start_timeout_s
