"""Copies of the ledger in the agents, for a supervisor whose own disk does not outlive it."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection, Iterable

from tfrun.core.ledger import LaunchGate, Ledger, TaskEntry
from tfrun.core.serialization import to_plain
from tfrun.core.world import PRESENT
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.messages import Hello
from tfrun.runtime.net.wire import Connection, to_json
from tfrun.runtime.supervisor.task_slot import TaskSlot

# A ledger grows with the tasks, so a copy for every agent would cost their number squared.
_REPLICAS = 16
# After the first agent reconnects, how long recovery waits for the others.
_GATHER_S = 10.0


class LedgerReplication:
    def __init__(self, clock: Loop) -> None:
        self._clock, self._started = clock, clock.monotonic()
        self._first_hello: float | None = None
        self._newest: Ledger | None = None
        self._highest_attempt = 0
        self._recovered = False
        self._sent: dict[Connection, int] = {}
        self._acked_sequence = -1

    def offer(self, hello: Hello) -> None:
        """During recovery, note the ledger copy and the attempt that a connecting agent reports."""
        if self._recovered:
            return
        if self._first_hello is None:
            self._first_hello = self._clock.monotonic()
        self._highest_attempt = max(self._highest_attempt, hello["state"]["attempt"])
        if hello["ledger"]:
            copy = Ledger.from_plain(hello["ledger"])
            self._newest = max(copy, self._newest or copy, key=_recency)

    def recover(self, own: Ledger, slots: Iterable[TaskSlot], timeout_s: float) -> Ledger | None:
        """The ledger to go on with, or None while agents that may hold a newer one are still dialling."""
        if self._recovered:
            return own
        best = max(own, self._newest or own, key=_recency)
        if not (_has_history(best) or self._highest_attempt):
            return own
        if not all(slot.connection for slot in slots):
            since, wait_s = (self._started, timeout_s) if self._first_hello is None else (self._first_hello, _GATHER_S)
            if self._clock.monotonic() - since < wait_s:
                return None
        self._recovered = True
        if self._highest_attempt > best.attempt or not _has_history(best):
            # No up-to-date copy survived. Restart every task, at an attempt higher than any that has run.
            attempt = self._highest_attempt + 1
            held = dict.fromkeys(best.tasks, TaskEntry(attempt))
            return replace(
                best, attempt=attempt, tasks=held, hold=LaunchGate(), incident=None, started_at=self._clock.time()
            )
        return best

    def share(self, ledger: Ledger, slots: Collection[TaskSlot]) -> bool:
        """Send the ledger to the replicas, and return whether it may be acted on."""
        self._recovered = self._recovered or _has_history(ledger)
        present = [slot.connection for slot in slots if slot.connection and slot.presence == PRESENT]
        # A silent agent cannot confirm, but it too will read the copy before any order that follows from it.
        replicas = (present or [slot.connection for slot in slots if slot.connection])[:_REPLICAS]
        behind = [replica for replica in replicas if self._sent.get(replica) != ledger.sequence]
        if behind:
            copy = to_json(to_plain(ledger))
            for replica in behind:
                replica.send({"type": "ledger"}, ledger=copy)
        self._sent = dict.fromkeys(replicas, ledger.sequence)
        return not present or self._acked_sequence >= ledger.sequence

    def kept(self, sequence: int) -> bool:
        """Note an agent's receipt, and return whether it is news."""
        is_news, self._acked_sequence = sequence > self._acked_sequence, max(sequence, self._acked_sequence)
        return is_news


def _has_history(ledger: Ledger) -> bool:
    return ledger.started_at is not None or ledger.verdict is not None


def _recency(ledger: Ledger) -> tuple[bool, int]:
    return _has_history(ledger), ledger.sequence
