"""The supervisor's judgement of the faults that a client has read in the status of its pods."""

from __future__ import annotations

from dataclasses import replace

from tfrun.core.causes import CRASH, Failure
from tfrun.core.ledger import Ledger
from tfrun.core.policy import FAIL, RESTART, Policy
from tfrun.runtime.net.wire import Message


def fatal_fault(policy: Policy, ledger: Ledger, request: Message) -> Failure | None:
    """The first that ends the job. Kubernetes tries again after each of them unasked."""
    if ledger.verdict or ledger.trained_at is not None:
        return None
    for each in request["faults"]:
        failure = Failure.from_plain(each["last"])
        # A failed pod stays listed, though the job may have run well since.
        if failure.at < (ledger.launched_at or ledger.created_at):
            continue
        rule = policy.rule_for(failure)
        if rule.action == FAIL and each["is_init"]:
            # Init containers are often written to be run again, so they get the restarts of a crash.
            rule = policy.rule_for(replace(failure, kind=CRASH))
        is_spent = rule.action == RESTART and ledger.counted_restarts + each["count"] > policy.max_restarts
        # The exit code is not the script's, so it asks for no restart.
        if rule.action == FAIL or rule.requested or is_spent:
            return replace(failure, attempt=ledger.attempt)
    return None
