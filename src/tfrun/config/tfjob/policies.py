"""A TFJob's restartPolicy, successPolicy and terminationPolicy, as a policy for the one lifecycle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfrun.config.tfjob.model import EXIT_CODE, NEVER, ON_SIGNAL
from tfrun.core import causes
from tfrun.core.cluster import WORKER, task_name
from tfrun.core.policy import RESTART, Policy, Rule
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER, PS

_RETRYABLE_CODES = (128, 255)


def restart_rules(role: str, restart: str) -> list[Rule]:
    """What no rule matches fails the job."""
    if restart == NEVER:
        return []
    if restart == ON_SIGNAL:
        return [Rule(RESTART, (causes.ERROR, causes.CRASH), (role,), _RETRYABLE_CODES)]
    if restart == EXIT_CODE:
        return [Rule(RESTART, (), (role,), _RETRYABLE_CODES), Rule(RESTART, (causes.OUT_OF_MEMORY,), (role,))]
    return [Rule(RESTART, (causes.ERROR, causes.CRASH, causes.OUT_OF_MEMORY), (role,))]


def deciders(counts: Mapping[str, int], all_workers: bool, named: str | None) -> tuple[str, ...]:
    leaders = tuple(role for role in (CHIEF, MASTER) if counts.get(role))
    return (named,) if named else leaders or (WORKER if all_workers else task_name(WORKER, 0),)


def default_linger_s(counts: Mapping[str, int]) -> float:
    """Upstream lets the other workers run on when one has decided, and they may be saving. A ps never ends."""
    return 2.0 if PS in counts else 10.0


def tfjob_policy(
    base: Policy, restarts: Mapping[str, str], deciding: tuple[str, ...], keep_crashes: bool = False
) -> Policy:
    """`base` is tfrun's own policy, which still gives the limits, who restarts with whom, and free restarts.

    `restarts` has each role's restartPolicy. With `keep_crashes`, what `base` restarts is restarted besides.
    """
    own = [rule for role, restart in restarts.items() for rule in restart_rules(role, restart)]
    # A rule with exit codes is --retry-on's.
    kept = [rule for rule in base.rules if keep_crashes or rule.action != RESTART or rule.exit_codes]
    # Only --hang-timeout finds hangs, and it asks for a restart.
    return replace(base, rules=(*kept, Rule(RESTART, (causes.HANG,)), *own), deciders=deciding)
