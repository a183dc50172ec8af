"""One supervisor a job: it turns its agents' reports into the lifecycle's input, and its output into orders."""

from __future__ import annotations

import socket
import zlib
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Mapping, cast

from tfrun.core.causes import Failure
from tfrun.core.cluster import build_cluster
from tfrun.core.job import JobSpec
from tfrun.core.ledger import LAUNCHED, PENDING, Ledger
from tfrun.core.lifecycle import decide
from tfrun.core.phrases import notices
from tfrun.core.status import JobStatus, job_status
from tfrun.core.world import PREPARE, PRESENT, STOP, Desired, Observed
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.agent.launch import assignment_of
from tfrun.runtime.agent.site import HEARTBEAT_S
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.loop import Loop, Timer
from tfrun.runtime.net.messages import FromAgent, Hello, OrderMessage, Output
from tfrun.runtime.net.wire import STORE_REQUEST, Connection, Message, WireError, to_json
from tfrun.runtime.record.documents import LEDGER_FILE, STATUS_FILE, DamagedRecord
from tfrun.runtime.record.job_document import JobDocument
from tfrun.runtime.record.recorder import Recorder
from tfrun.runtime.record.status_codec import encode_status
from tfrun.runtime.supervisor.breakpoints import Breakpoints
from tfrun.runtime.supervisor.heartbeats import HeartbeatMonitor
from tfrun.runtime.supervisor.inspector import Inspector, Reply
from tfrun.runtime.supervisor.ledger_replication import LedgerReplication
from tfrun.runtime.supervisor.listener import Listener
from tfrun.runtime.supervisor.notifier import Notifier
from tfrun.runtime.supervisor.platform import Platform
from tfrun.runtime.supervisor.progress_tracker import ProgressTracker
from tfrun.runtime.supervisor.task_slot import TaskSlot
from tfrun.runtime.supervisor.task_warnings import TaskWarnings
from tfrun.runtime.supervisor.throttle import Throttled
from tfrun.runtime.supervisor.version_check import VersionCheck

if TYPE_CHECKING:
    from tfrun.runtime.storage.store import Store

_LOST_MARGIN_S = 5.0
# How long a preempted agent has to reconnect before it counts as killed.
_REDIAL_S = 3.0
_RELEASE_TIMEOUT_S = 15.0
_TURN_POLL_S = 0.3


class Supervisor:
    def __init__(
        self,
        document: JobDocument,
        loop: Loop,
        platform: Platform,
        recorder: Recorder,
        read_earlier: Callable[[str], Mapping[str, Any] | None],
        record_id: str = "",
    ) -> None:
        """`read_earlier` gives a document that an earlier supervisor of this job left, by its file's name, or None.

        Give a `record_id` if the record may be lost with this supervisor. The agents then keep copies of it.
        """
        job = self.job = JobSpec.from_plain(document["spec"])
        saved, last_status = (_unless_damaged(read_earlier, name) for name in (LEDGER_FILE, STATUS_FILE))
        ledger = self.ledger = Ledger.from_plain(saved) if saved else Ledger.new(job, document["created_at"])
        self.loop, self.framework = loop, FRAMEWORKS[job.framework]
        self.slots = {task: self._new_slot(task) for task in job.tasks}
        # The stores that it serves to its agents, by name.
        self.stores: dict[str, Store] = {}
        self._document, self._platform, self._recorder = document, platform, recorder
        self._lost_after_s = document["cut_off_s"] + _LOST_MARGIN_S
        self._slot_of: dict[Connection, TaskSlot] = {}
        self._cancelled = self._at_once = False
        self._given_up: Failure | None = None
        self._cluster_json = b""
        self._cluster_id = ""
        self._cluster_is_stale = True
        self._observed = Observed()
        # Orders are urgent. The status is only read by people.
        self._step_throttle = Throttled(loop, self._step, delay_factor=1)
        self._status_throttle = Throttled(loop, self._save_status, delay_factor=10)
        self._wake: Timer | None = None
        self._heartbeats = HeartbeatMonitor(loop, self.slots, platform, self._lost_after_s, self.agent_gone)
        self._saved_status: JobStatus | None = None
        self._record_id = record_id
        self._replication = LedgerReplication(loop)
        self._recovering = False
        # A ledger that cannot be saved is copied to the agents instead, and a successor takes it from them.
        self._ledger_is_saved, self._copied_sequence = True, ledger.sequence
        self._warnings, self._breakpoints = TaskWarnings(self.say), Breakpoints(self._changed)
        self._encoded_status = ""
        self._concluded = False
        self.inspector = Inspector(self, recorder.append, self._changed)
        self._progress = ProgressTracker(self, recorder.append)
        self._stalled_s, self._debugged_at = 0.0, float("-inf")
        self.notifier = Notifier(document.get("notify"), lambda text: loop.post(partial(self.say, text)))
        # A backend may set it, for a job that must let others go first. It is asked in a thread until it says yes.
        self.is_my_turn: Callable[[], bool] | None = None
        self._version_check = VersionCheck(self)
        # What callers other than agents may ask, by its type. A backend can add to it.
        self.requests: dict[str, Callable[[Message, Reply], None]] = {
            "cancel": self._cancel_request,
            "stacks": self.inspector.answer_stacks,
            "board": self.inspector.answer_board,
        }
        if last_status:
            last = JobStatus.from_plain(last_status)
            self.inspector.restore(last)
            self._warnings.restore(last)
            self._progress.restore(last)

    def start(self, listener: socket.socket) -> None:
        """Register the listener and the timers with the loop. The caller runs the loop."""
        credentials = Credentials.of(self._document)
        Listener(self.loop, credentials, len(self.slots), self._receive, self._closed).listen(listener)
        self._platform.attach(self)
        self.loop.every(HEARTBEAT_S, self._check_heartbeats)
        self.loop.every(HEARTBEAT_S, self.inspector.beat)
        self.loop.every(HEARTBEAT_S, self._save_ledger_again)
        self._await_turn()
        self._changed()

    def run(self, listener: socket.socket) -> JobStatus:
        """Block until the job has ended and nothing of it is left."""
        self.start(listener)
        self.loop.run()
        self._concluded = True
        self._platform.close()
        self._progress.flush()
        status = self._status(self._observe())
        if status.ended:
            self.notifier.ended(status)
            self.notifier.wait()
            self.loop.run_posted()
        self._recorder.save_status(status)
        return status

    def cancel(self, at_once: bool = False) -> None:
        self._cancelled, self._at_once = True, self._at_once or at_once
        self._changed()

    def give_up(self, kind: str, reason: str) -> None:
        """Fail the job, for a reason that only the platform knows."""
        self.fail(Failure(None, kind, reason, self.loop.time(), self.ledger.attempt))

    def fail(self, cause: Failure) -> None:
        self._given_up = self._given_up or cause
        self._changed()

    def agent_gone(self, task: str, reason: str) -> None:
        """The platform knows that a task's agent has ended, and that nothing it started is left."""
        self.slots[task].vacate(reason)
        self._breakpoints.heard(task, "")
        self._changed()

    def cannot_start(self, task: str, reason: str) -> None:
        attempt = self.ledger.tasks[task].attempt
        self.slots[task].update({"attempt": attempt, "at": self.loop.time(), "start_error": reason})
        self._changed()

    def say(self, notice: str) -> None:
        self._recorder.append({"type": "notice", "time": self.loop.time(), "text": notice})

    def warn(self, notice: str) -> None:
        """Write a notice to the log, once, and keep it in the status."""
        self._warnings.add(notice)

    def status(self) -> JobStatus:
        return self._status(self._observed)

    def _await_turn(self) -> None:
        def done(has_turn: bool | None) -> None:
            if has_turn:
                self.is_my_turn = None
                self._changed()
            else:
                self.loop.later(_TURN_POLL_S, self._await_turn)

        if self.is_my_turn:
            self.loop.compute_in_thread(self.is_my_turn, done)

    def _new_slot(self, task: str) -> TaskSlot:
        return TaskSlot(task, self.job.tasks[task], self.ledger.tasks[task], self.framework.errors, self.loop)

    def _cancel_request(self, request: Message, reply: Reply) -> None:
        self.cancel(bool(request.get("at_once")))
        # Decided before the reply, so that the ledger has it. A supervisor that is recovering decides nothing yet.
        self._step()
        if self.ledger.verdict:
            reply({"type": "done"})
        else:
            self.loop.later(HEARTBEAT_S, partial(self._cancel_request, request, reply))

    def _closed(self, connection: Connection) -> None:
        slot = self._slot_of.pop(connection, None)
        if slot and slot.connection is connection:
            slot.connection = None
            self._platform.check(slot.task)
            if slot.is_being_preempted:
                self.loop.later(_REDIAL_S, partial(self._presume_killed, slot, slot.connections))
            self._changed()

    def _presume_killed(self, slot: TaskSlot, connections: int) -> None:
        """Give up a preempted agent that has not dialled again: the platform's SIGKILL leaves no time for a goodbye."""
        if slot.taken and slot.connections == connections:
            self._platform.remove(slot.task)
            self.agent_gone(slot.task, "")

    def _receive(self, connection: Connection, message: Message) -> None:
        kind, slot = message["type"], self._slot_of.get(connection)
        try:
            if slot is None and kind == "hello":
                self._hello(connection, cast(Hello, message))
            elif slot is None and kind == STORE_REQUEST:
                self._serve_store(self.stores[message["name"]], connection)
            elif slot is None and kind in self.requests:
                self.requests[kind](message, connection.send)
            elif slot and slot.connection is connection:
                self._from_agent(slot, cast(FromAgent, message))
        except (KeyError, TypeError, ValueError) as error:
            raise WireError(f"a malformed {kind} message") from error

    def _serve_store(self, store: Store, connection: Connection) -> None:
        from tfrun.runtime.storage.served import serve_stream

        self.loop.in_thread(partial(serve_stream, store, connection.detach()), lambda error: None)

    def _hello(self, connection: Connection, hello: Hello) -> None:
        # Adopt a newer ledger that an earlier supervisor could not save and left with this agent. Compare it with
        # `_copied_sequence`, because our own sequence may have advanced from a stale ledger.
        if not self._record_id and hello["ledger"] and hello["ledger"]["sequence"] > self._copied_sequence:
            self._adopt(Ledger.from_plain(hello["ledger"]))
        slot = self.slots[hello["task"]]
        previous = hello["previous"]
        # An agent that restarted in the same container reports its predecessor's end, which frees the slot.
        if previous and slot.placement in ("", previous["placement"]):
            slot.update(previous["state"])
            slot.vacate("")
        if slot.taken and slot.placement != hello["placement"]:
            # The agent before it may still be running the task. This one will dial again.
            connection.close()
            return
        stale = slot.connection
        self._cluster_is_stale |= slot.address != hello["address"]
        slot.admit(connection, hello)
        self._warnings.heard(slot.task, hello["state"])
        self._slot_of[connection] = slot
        if stale:
            stale.close()
        if self._record_id:
            self._replication.offer(hello)
        assignment = assignment_of(self.job, slot.task)
        assignment["attachable"] = self._document["attachable"]
        assignment["idle_limit_s"] = self.inspector.idle_limit_s(slot.task)
        slot.send({"type": "welcome", "assignment": assignment, "record_id": self._record_id})
        self._changed()

    def _from_agent(self, slot: TaskSlot, message: FromAgent) -> None:
        if slot.task in self._heartbeats.silent:
            self._changed()
        slot.heard(max(message["idle_s"], self._stalled_s) if message["type"] == "heartbeat" else None)
        if message["type"] == "heartbeat":
            slot.measured(message["use"])
            self._breakpoints.heard(slot.task, message["breakpoint"])
            slot.send({"type": "heartbeat"})
        elif message["type"] == "steps":
            if self._progress.heard(slot.task, message):
                self._status_throttle.soon()
        elif message["type"] == "answer":
            self.inspector.questions.settle(slot.task, message["number"], message["body"])
        elif message["type"] == "state":
            slot.update(message["state"])
            self._warnings.heard(slot.task, message["state"])
            self._changed()
        elif message["type"] == "lines" or message["type"] == "progress":
            self._record_output(slot, message)
        elif message["type"] == "kept" and self._record_id and self._replication.kept(message["sequence"]):
            self._changed()
        elif message["type"] == "goodbye":
            slot.send(message)
            self.agent_gone(slot.task, "")

    def _record_output(self, slot: TaskSlot, batch: Output) -> None:
        batch["time"] += slot.clock_offset_s
        if batch["stream"] == "stderr" and self._is_follow_on(slot.task, batch):
            batch["fold"] = True
        self._recorder.append({**batch, "task": slot.task, "source": slot.placement})
        if batch["type"] == "lines":
            slot.send({"type": "ack", "line": batch["first"]})

    def _is_follow_on(self, task: str, batch: Output) -> bool:
        """Whether this output follows another task's failure, and so is probably a follow-on error."""
        ledger = self.ledger
        if batch["attempt"] < ledger.tasks[task].attempt:
            cause = ledger.history[-1].cause if ledger.history else None
        elif ledger.incident:
            cause = ledger.incident.failures[0]
        else:
            cause = ledger.verdict.cause if ledger.verdict else None
        return cause is not None and cause.task not in (None, task) and batch["time"] >= cause.at

    def _check_heartbeats(self) -> None:
        now = self.loop.monotonic()
        if self._breakpoints.has_any:
            self._debugged_at = now
        # A task that waited for a peer at a breakpoint has counted that time.
        self._stalled_s = min(self._progress.stalled_s(), now - self._debugged_at)
        if self._heartbeats.check() or self._recovering:
            self._changed()

    def _changed(self) -> None:
        self._step_throttle.soon()

    def _step(self) -> None:
        """Reconcile once: observe, decide, save or replicate the ledger, and only then send the orders."""
        if not self._recover():
            return
        self._version_check.check()
        observed, before = self._observe(), self.ledger
        self.ledger, desired = decide(self.job, before, observed, self.loop.time())
        if self.ledger is not before:
            self._ledger_is_saved = self._recorder.save_ledger(self.ledger)
            for notice in notices(self.job.policy, before, self.ledger):
                self.say(notice)
        if self._record_id and self.ledger.ended_at is not None and not self._encoded_status:
            self._encoded_status = encode_status(self._status(observed))
        if not self._record_id and not self._ledger_is_saved:
            # No receipt is awaited: the copy reaches each agent before the order that follows from it.
            self._replication.share(self.ledger, self.slots.values())
            self._copied_sequence = self.ledger.sequence
        if not self._record_id or self._replication.share(self.ledger, self.slots.values()):
            self._give_orders(desired)
        if self._wake:
            self._wake.cancel()
        if desired.wake_at is not None:
            self._wake = self.loop.later(desired.wake_at - self.loop.time(), self._changed)
        if self.ledger.ended_at is None:
            self._observed = observed
            self._status_throttle.run_or_schedule()
        elif self._concluded:
            return
        elif all(slot.presence != PRESENT for slot in self.slots.values()):
            self.loop.stop()
        elif before.ended_at is None:
            self.loop.later(_RELEASE_TIMEOUT_S, self._stop_waiting)

    def _stop_waiting(self) -> None:
        if not self._concluded:
            self.loop.stop()

    def _recover(self) -> bool:
        """Take over from an earlier supervisor, if there was one. Return whether it is safe to decide."""
        if not self._record_id:
            return True
        ledger = self._replication.recover(self.ledger, self.slots.values(), self._lost_after_s)
        self._recovering = ledger is None
        if ledger is not None and ledger is not self.ledger:
            self._adopt(ledger)
        return not self._recovering

    def _adopt(self, ledger: Ledger) -> None:
        """Go on from a newer ledger that an agent kept."""
        self.ledger, self._copied_sequence, self._cluster_is_stale = ledger, ledger.sequence, True
        self._ledger_is_saved = self._recorder.save_ledger(ledger)
        for task, slot in self.slots.items():
            entry = ledger.tasks[task]
            # A newcomer must wait, as it would have under the last supervisor: the task may still be running.
            if slot.placement != entry.placement and not slot.follows(entry.placement) and entry.phase == LAUNCHED:
                slot.vacate("")
                self.slots[task] = self._new_slot(task)

    def _save_ledger_again(self) -> None:
        self._ledger_is_saved = self._ledger_is_saved or self._recorder.save_ledger(self.ledger)

    def _observe(self) -> Observed:
        if self._cluster_is_stale:
            self._update_cluster()
        reports = {task: slot.report(self._cluster_id) for task, slot in self.slots.items()}
        reports = self._breakpoints.deferring_failures(reports)
        return Observed(self.inspector.with_findings(reports), self._cancelled, self._at_once, self._given_up)

    def _update_cluster(self) -> None:
        listed = self.framework.cluster_roles(self.job.counts, self.job.evaluator_in_cluster)
        addresses = {task: slot.address for task, slot in self.slots.items() if slot.role.name in listed}
        if all(addresses.values()):
            cluster = build_cluster(self.job.counts, listed, addresses)
            self._cluster_json, self._cluster_is_stale = to_json(cluster), False
            self._cluster_id = f"{zlib.crc32(self._cluster_json):x}"

    def _give_orders(self, desired: Desired) -> None:
        for task, order in desired.orders.items():
            slot = self.slots[task]
            # A launched task that lost its agent gets a new one only once the lifecycle has decided to restart it.
            is_wanted = order.needs_machine and not self.is_my_turn
            if not slot.taken and is_wanted and self.ledger.tasks[task].phase != LAUNCHED:
                self._platform.provide(task, slot.address)
            if slot.connection is None:
                continue
            # No task can prepare until every address in the cluster is known.
            action = STOP if order.action == PREPARE and not self._cluster_id else order.action
            message: OrderMessage = {
                "type": "order",
                "action": action,
                "attempt": order.attempt,
                "grace_s": order.grace_s,
            }
            if action == PREPARE:
                message["token"] = f"{order.attempt}:{self._cluster_id}"
            elif self._encoded_status:
                message["final_status"] = self._encoded_status
            if message != slot.sent_order:
                slot.sent_order = message
                if action == PREPARE and slot.sent_cluster != self._cluster_id:
                    slot.sent_cluster = self._cluster_id
                    slot.send(message, cluster=self._cluster_json)
                else:
                    slot.send(message)

    def _save_status(self) -> None:
        """Save the status, unless only its durations and times have changed."""
        if self.ledger.ended_at is not None:
            return
        status = self._status(self._observed)
        cause = status.cause and replace(status.cause, at=0)
        timeless = replace(status, duration_s=0, queued_s=0, starting_s=0, training_s=0, cause=cause)
        saved = self._saved_status
        if saved is None or timeless != saved or timeless.usage is not saved.usage:
            self._saved_status = timeless
            self._recorder.save_status(status)

    def _status(self, observed: Observed) -> JobStatus:
        backend, outputs = self._document["backend"], self._document["outputs"]
        status = job_status(self.framework, self.job, self.ledger, observed, self.loop.time(), backend, outputs)
        if self.is_my_turn and status.state == PENDING and not self.ledger.verdict:
            status = replace(status, detail="waiting for its turn in the sweep")
        status = self._progress.added_to(status)
        return self._breakpoints.added_to(self._warnings.added_to(self.inspector.added_to(status)))


def _unless_damaged(read: Callable[[str], Mapping[str, Any] | None], name: str) -> Mapping[str, Any] | None:
    """Read a document, or return None if it is damaged: a status is optional, and agents may hold the ledger."""
    with suppress(DamagedRecord):
        return read(name)
    return None
