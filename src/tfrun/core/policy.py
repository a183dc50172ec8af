"""What follows from each kind of failure, and what counts as success, as data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from tfrun.core import causes
from tfrun.core.causes import Failure
from tfrun.core.cluster import TENSORBOARD, role_of
from tfrun.core.framework import Framework, Traits
from tfrun.core.serialization import each, from_plain

FAIL = "fail"
RESTART = "restart"  # counted against max_restarts
RESTART_FREE = "restart_free"  # counted against max_free_restarts
IGNORE = "ignore"  # the job goes on without the task
# A script may exit 42 for reasons of its own, every time.
_FREE_REQUESTS = 3


@dataclass(frozen=True)
class Rule:
    """Matches a failure of one of `kinds` in one of `roles`, with an exit code in `exit_codes`. Empty matches all."""

    action: str
    kinds: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    # The lowest and the highest.
    exit_codes: tuple[int, ...] = ()
    # If given, it matches only these exit codes, by which a script asks for a restart.
    requested: tuple[int, ...] = ()
    # For RESTART: how many in a row are free, before they count against max_restarts.
    free_in_a_row: int = 0

    def matches(self, failure: Failure) -> bool:
        if self.kinds and failure.kind not in self.kinds:
            return False
        # A process that has raised is judged before its exit if that is slow to come.
        code = 1 if failure.exit_code is None and failure.exception else failure.exit_code
        if self.exit_codes and (code is None or not self.exit_codes[0] <= code <= self.exit_codes[-1]):
            return False
        if self.requested and code not in self.requested:
            return False
        return not self.roles or role_of(failure.task or "") in self.roles

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Rule:
        return from_plain(cls, data, kinds=tuple, roles=tuple, exit_codes=tuple, requested=tuple)


@dataclass(frozen=True)
class Policy:
    # The first rule that matches decides. With none, the job fails.
    rules: tuple[Rule, ...] = ()
    # The roles that train.
    trainers: tuple[str, ...] = ()
    # The roles or tasks that must all exit 0 for the job to succeed.
    deciders: tuple[str, ...] = ()
    # A failure in one of these roles restarts only that task.
    restart_alone: tuple[str, ...] = ()
    # Roles that form a collective: once one member fails, the others cannot stop cleanly.
    collective: tuple[str, ...] = ()
    # Roles that the job never waits for, and that a restart of the others leaves running.
    bystanders: tuple[str, ...] = ()
    # Roles that follow the training, as an evaluator does. They may idle, and get `evaluator_timeout_s` after it.
    followers: tuple[str, ...] = ()
    # Roles of which `tolerated_failures` tasks may fail for good without failing the job.
    expendable: tuple[str, ...] = ()
    tolerated_failures: int = 0
    # Whether tasks can be made ready and then started together. Without agents, to prepare one is to start it.
    barrier: bool = True

    max_restarts: int = 3
    max_free_restarts: int = 100
    timeout_s: float | None = None
    timeout_counts_waiting: bool = False
    start_timeout_s: float | None = 1800.0
    hang_timeout_s: float | None = None
    evaluator_timeout_s: float = 300.0
    grace_s: float = 5.0

    # How long to wait for more evidence: after an exit, after an exit that only blames a peer, and for
    # a process that has raised to exit.
    settle_s: float = 1.0
    peer_settle_s: float = 3.0
    exit_wait_s: float = 10.0
    # How long the other tasks get to end by themselves once the job has succeeded.
    linger_s: float = 2.0
    # How long after training the job stays for a bystander that is still running.
    bystander_linger_s: float = 0.0
    # The restart delay doubles from 1 s up to this, and an attempt that lasts `healthy_s` resets it.
    max_delay_s: float = 60.0
    healthy_s: float = 30.0

    def rule_for(self, failure: Failure) -> Rule:
        return next((rule for rule in self.rules if rule.matches(failure)), Rule(FAIL))

    def action_for(self, failure: Failure) -> str:
        return self.rule_for(failure).action

    def delay_s(self, restarts_in_a_row: int) -> float:
        if restarts_in_a_row < 2:
            return 0.0
        return min(2.0 ** min(restarts_in_a_row - 2, 30), self.max_delay_s)

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Policy:
        tuples = dict.fromkeys((*Traits._fields, "bystanders"), tuple)
        return from_plain(cls, data, rules=each(Rule.from_plain), **tuples)


def default_policy(
    framework: Framework,
    counts: Mapping[str, int],
    retry_errors: bool = False,
    retry_on: Sequence[int] = (),
    **limits: Any,
) -> Policy:
    """tfrun's own policy for a job with these numbers of tasks. `limits` set the Policy's numbers."""
    retried = (causes.CRASH, causes.HANG, *([causes.ERROR] if retry_errors else []))
    codes = framework.errors.restart_codes
    rules = (
        Rule(IGNORE, roles=(TENSORBOARD,)),
        Rule(RESTART_FREE, kinds=(causes.PREEMPTED, causes.LOST)),
        *(Rule(RESTART, (causes.ERROR, causes.OUT_OF_MEMORY), exit_codes=(code, code)) for code in retry_on),
        *([Rule(RESTART, (causes.ERROR,), requested=codes, free_in_a_row=_FREE_REQUESTS)] if codes else []),
        Rule(RESTART, kinds=retried),
    )
    return Policy(rules, **framework.traits(counts)._asdict(), bystanders=(TENSORBOARD,), **limits)
