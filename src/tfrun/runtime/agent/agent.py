"""One agent a task: it runs the user's process as the supervisor orders, and reports what it sees."""

from __future__ import annotations

import os
import signal
from functools import partial
from typing import Callable

from tfrun.core.cluster import TENSORBOARD, Cluster, role_of
from tfrun.runtime import processes
from tfrun.runtime.agent import launch, ports, version_probe
from tfrun.runtime.agent.backlog import Backlog
from tfrun.runtime.agent.fork_server_policy import ForkServerPolicy
from tfrun.runtime.agent.output import Outbox
from tfrun.runtime.agent.site import HEARTBEAT_S, Site, StartError
from tfrun.runtime.agent.steps import thinned
from tfrun.runtime.agent.task_process import TaskProcess
from tfrun.runtime.agent.uplink import Uplink
from tfrun.runtime.debug import complain
from tfrun.runtime.holding import TOUCH_EVERY_S
from tfrun.runtime.net.loop import Loop, Timer
from tfrun.runtime.net.messages import AgentState, Assignment, Heartbeat, Hello, OrderMessage, ToAgent, Welcome
from tfrun.runtime.net.wire import Message

# The platform replaces an agent that exits with this code.
LEFT_EARLY = processes.TERMINATED_CODE
FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_MEMORY_CHECK_S = 0.2
_PREPARE_RETRY_S = 0.25
_SAVE_INTERVAL_S = 2.0
_SAVE_TRIES = 5
# How long a task that has finished waits for a store that is down, once those tries are used up.
_OUTAGE_S = 300.0
_QUIET_LINK_S = 10.0
_GOODBYE_S = 10.0


class Agent:
    def __init__(self, site: Site, loop: Loop | None = None, process_type: type[TaskProcess] = TaskProcess) -> None:
        self._site, self._loop, self._outbox = site, loop or Loop(), Outbox()
        self._placement, self._board_token = site.placement or os.urandom(8).hex(), os.urandom(16).hex()
        self._port = ports.HeldPort(site.bind_host, site.port)
        self._address = f"{site.host}:{self._port.number}"
        self._predecessor, self._process_type = site.predecessor(), process_type
        self._uplink = Uplink(self._loop, site, self._hello, self._receive, self._dropped)
        self._backlog = Backlog(self._uplink.send)
        self._record_id = ""
        self._process = self._process_type(self._loop, 0, self._changed)
        self._report_path = os.path.join(site.scratch_dir, f"{site.task}.report")
        self._fork_policy = ForkServerPolicy(site.imports_framework, self._report_path, site.hold)
        # It comes with the first welcome, before any order.
        self._assignment: Assignment
        self._is_assigned = False
        self._order: OrderMessage = {"type": "order", "action": "stop", "attempt": 0, "grace_s": 0.0}
        self._cluster: Cluster = {}
        self._ledger: Message | None = None
        self._prepared, self._reason = "", ""
        self._versions: dict[str, str] | None = None
        self._busy = False
        # Tries left for the save that follows an attempt. 0 when none is pending.
        self._save_tries_left = 0
        # Why the outputs are not reaching their store, and how many saves in a row have failed.
        self._unsaved, self._failed_saves = "", 0
        # Why the save after an attempt failed, while the periodic one may still mend that, and until when.
        self._outage = ""
        self._outage_ends_at: float | None = None
        self._welcomed = False
        self._exit_code: int | None = None
        self._goodbye_timer: Timer | None = None
        self._step_is_due, self._step_not_before, self._beats = False, 0.0, 0
        self._reported: AgentState = {}
        self._heard_at = self._loop.monotonic()
        self._loop.every(HEARTBEAT_S, self._heartbeat)
        if site.hold:
            self._loop.every(TOUCH_EVERY_S, site.hold.touch)
        if site.prepares:
            self._loop.every(_SAVE_INTERVAL_S, self._save_periodically)

    @property
    def is_released(self) -> bool:
        return self._order["action"] == "release"

    def run(self) -> int:
        """Block until released, preempted or orphaned, and return the exit code."""
        processes.adopt_orphans()
        self._loop.on_signal(signal.SIGCHLD, lambda: self._process.reap())
        self._loop.on_signal(signal.SIGTERM, self.preempt)
        for number in FORWARDED_SIGNALS:
            self._loop.on_signal(number, partial(self._forward_signal, number))
        try:
            self._loop.run()
        finally:
            self._process.signal(signal.SIGKILL)
        return self._exit_code or 0

    def _hello(self) -> None:
        self._reported = self._state()
        hello: Hello = {
            "type": "hello",
            "task": self._site.task,
            "placement": self._placement,
            "address": self._address,
            "now": self._loop.time(),
            "state": self._reported,
            "ledger": self._ledger,
            "previous": self._predecessor,
        }
        self._uplink.send(hello)

    def _receive(self, message: ToAgent) -> None:
        if message["type"] == "welcome":
            self._welcome(message)
        elif message["type"] == "heartbeat":
            self._heard_at = self._loop.monotonic()
            return
        elif message["type"] == "question":
            from tfrun.runtime.agent.rpc import answer

            answer(message, self._loop, self._process, (self._port.number, self._board_token), self._uplink.send)
            return
        elif message["type"] == "ack":
            self._outbox.acknowledge(message["line"])
            if self._exit_code is None:
                return
        elif message["type"] == "ledger":
            self._ledger = message["ledger"]
            self._uplink.send({"type": "kept", "sequence": message["ledger"]["sequence"]})
        elif message["type"] == "order":
            self._order, self._cluster = message, message.get("cluster", self._cluster)
            if message["action"] == "release":
                if self._site.hold:
                    self._site.hold.touch()
                self._site.released(message.get("final_status", ""))
                self._exit_code = 0
        elif message["type"] == "goodbye":
            self._loop.stop()
        self._changed()

    def _welcome(self, message: Welcome) -> None:
        first, record_id = not self._is_assigned, message["record_id"]
        self._assignment, self._is_assigned = message["assignment"], True
        self._assignment["memory_bytes"] = self._assignment["memory_bytes"] or self._site.memory_bytes
        self._welcomed, self._heard_at = True, self._loop.monotonic()
        self._site.welcomed(record_id)
        if record_id != self._record_id:
            self._record_id = record_id
            # This supervisor has none of the last one's log or outputs, so both are sent again.
            self._backlog.send_again()
            self._send_steps(again=True)
            if self._site.saves and self._process.facts["attempt"]:
                self._save_tries_left = _SAVE_TRIES
        # A record with an id is lost with its supervisor, so delivered lines are kept to send to the next one.
        self._outbox.connect(self._backlog.send if record_id else self._uplink.send)
        if first and self._site.enforce_memory and self._assignment["memory_bytes"]:
            self._loop.every(_MEMORY_CHECK_S, self._check_memory)

    def _dropped(self) -> None:
        self._welcomed = False
        self._outbox.disconnect()
        self._changed()

    def _changed(self) -> None:
        if not self._step_is_due:
            self._step_is_due = True
            self._loop.later(0, self._step)

    def _process_changed(self) -> None:
        facts = self._process.facts
        if facts.get("exit_code") == processes.KILLED_CODE and not facts.get("stopped_by_us"):
            self._step_not_before = self._loop.monotonic() + self._site.kill_settle_s
        self._changed()

    def _step(self) -> None:
        if (wait_s := self._step_not_before - self._loop.monotonic()) > 0:
            self._loop.later(wait_s, self._step)
            return
        self._step_is_due = False
        self._reconcile()
        state = self._state()
        if state != self._reported:
            self._site.note(self._placement, self._process.facts)
            self._reported = state
            self._send_steps()
            self._uplink.send({"type": "state", "state": state})
        if self._exit_code is not None and not state["running"]:
            self._say_goodbye()

    def _reconcile(self) -> None:
        """Reconcile the task with the last order: stop it, save its outputs, prepare it or start it."""
        order, process = self._order, self._process
        is_new = order["attempt"] > process.facts["attempt"]
        if process.running:
            # A preempted task keeps all the time that the platform gives it, unless the job is cancelled.
            if order["action"] != "run" or is_new:
                process.stop(order["grace_s"])
            return
        self._port.take_back()
        if self._outage and not self._waits_for_store():
            complain(f"the outputs could not be saved: {self._outage}")
            process.facts["save_error"], self._outage = self._outage, ""
        if self._busy:
            return
        if self._save_tries_left:
            self._in_background(partial(self._site.save, running=False), self._saved)
        elif self._exit_code is None and is_new:
            if order["action"] == "prepare" and self._prepared != order["token"]:
                self._prepare(order)
            # Only an attempt that this agent prepared is run: an earlier agent may have begun any other.
            elif order["action"] == "run" and self._prepared.startswith(f"{order['attempt']}:"):
                self._start(order["attempt"])

    def _state(self) -> AgentState:
        state: AgentState = {
            **self._process.facts,
            "prepared": self._prepared,
            "reason": self._reason,
            "versions": self._versions,
            "unsaved": self._unsaved,
            "saving": False,
            "notices": [*self._site.notices, *self._process.facts.get("notices", ())],
        }
        if (self._save_tries_left or self._outage) and not self._process.running:
            # The attempt is not over until its outputs are safe, but peers need not wait to learn of a failure.
            state.update({"running": True, "exit_code": state.get("exit_code") or None})
            state["saving"] = self._has_finished()
        return state

    def _has_finished(self) -> bool:
        facts = self._process.facts
        return facts.get("exit_code") == 0 and not any(map(facts.get, ("stopped_by_us", "preempted", "lost")))

    def _waits_for_store(self) -> bool:
        """Only the job's success is worth the wait. A restart, a cancel and a preemption go ahead."""
        is_awaited = self._order["action"] == "run" and self._exit_code is None and self._has_finished()
        return is_awaited and self._outage_ends_at is not None

    def _prepare(self, order: OrderMessage) -> None:
        peers = ports.peers_to_probe(self._addresses(), self._address)
        # Tasks that share a machine and their variables cannot differ, so their versions are not probed.
        may_differ = self._site.prepares or self._assignment["roles_differ"]
        describes = self._versions is None and may_differ and len(self._addresses()) > 1
        if not (peers or describes or self._site.prepares or self._fork_policy.is_wanted):
            self._prepared = order["token"]
            return

        def work() -> None:
            self._site.prepare(order["attempt"], lambda text: self._loop.post(partial(self._set_reason, text)))
            if describes:
                self._versions = version_probe.describe(
                    self._assignment, *self._command(order["attempt"]), self._site.python
                )
            if self._fork_policy.is_wanted:
                self._fork_policy.get_ready(self._assignment, *self._command(order["attempt"]))
            reason = ports.unreachable(peers)
            if reason:
                raise ConnectionError(reason)

        def done(error: Exception | None) -> None:
            self._reason = str(error or "")
            if isinstance(error, StartError):
                self._process = self._process_type(self._loop, order["attempt"], self._changed)
                self._process.fail_to_start(str(error), error.last_lines)
            elif error:
                self._pause(_PREPARE_RETRY_S)
            else:
                self._prepared, self._unsaved = order["token"], ""

        self._in_background(work, done)

    def _addresses(self) -> list[str]:
        return [address for role in self._cluster.values() for address in role]

    def _set_reason(self, reason: str) -> None:
        self._reason = reason
        self._changed()

    def _command(self, attempt: int) -> tuple[list[str], dict[str, str]]:
        site = self._site
        argv = launch.command_line(self._assignment, self._cluster, site.python)
        cache_dir, seed = (site.hold.folder, site.hold.key) if site.hold else (site.scratch_dir, "")
        env = launch.environment(os.environ, self._assignment, self._cluster, attempt, site.peer_hosts, cache_dir, seed)
        env["TFRUN_PEER_KEY"] = site.credentials.peer_key
        if role_of(site.task) == TENSORBOARD:
            env.update(TFRUN_PORT=str(self._port.number), TFRUN_BOARD_TOKEN=self._board_token)
        site.starting(env)
        return launch.with_folders(argv, env, self._assignment["program"]["kind"]), env

    def _start(self, attempt: int) -> None:
        site, (argv, env) = self._site, self._command(attempt)
        self._port.lend()
        self._process = self._process_type(self._loop, attempt, self._process_changed)
        self._save_tries_left = _SAVE_TRIES if site.saves else 0
        argv = site.launching(argv)
        self._process.start(argv, env, self._outbox, self._report_path, site.echo, self._assignment, self._fork_policy)

    def _save_periodically(self) -> None:
        """The periodic save. After the task stops it runs only to retry a failure, or to fetch TensorBoard's events."""
        is_wanted = self._process.running or self._unsaved or not self._site.saves
        if self._welcomed and self._process.facts["attempt"] and is_wanted and not self._busy:
            self._in_background(partial(self._site.save, running=self._process.running), self._note_save)

    def _note_save(self, error: Exception | None) -> None:
        """Record a save's result. Warn on a permanent error or a second in a row, and only while connected."""
        self._failed_saves = self._failed_saves + 1 if error else 0
        if error is None:
            self._unsaved = self._outage = ""
        elif self._site.saves and self._welcomed and (self._failed_saves > 1 or _is_permanent(error)):
            self._unsaved = str(error)
            # Only a failure ends the wait: an upload that is under way may take as long as it needs.
            if _is_permanent(error) or self._loop.monotonic() >= (self._outage_ends_at or 0):
                self._outage_ends_at = None

    def _saved(self, error: Exception | None) -> None:
        """Handle the result of an attempt's final save: retry with backoff, then fall back to the rescue store."""
        if error and not self._welcomed and self._exit_code is None:
            # The supervisor may be the store. Nothing is decided while it is away, so there is no hurry.
            self._pause(HEARTBEAT_S)
            return
        self._note_save(error)
        if error is None:
            self._save_tries_left = 0
        elif self._save_tries_left > 1 and not _is_permanent(error):
            self._save_tries_left -= 1
            self._pause(2.0 ** (_SAVE_TRIES - self._save_tries_left - 1))
        else:
            self._in_background(self._site.rescue, partial(self._rescued, error))

    def _rescued(self, error: Exception, rescue_error: Exception | None) -> None:
        self._save_tries_left, self._unsaved = 0, str(error)
        self._outage = f"{error}" + (f" Nor could they be kept elsewhere: {rescue_error}" if rescue_error else "")
        # An error of this machine's own disk has no such attribute, and waiting would not mend it.
        self._outage_ends_at = None if getattr(error, "permanent", True) else self._loop.monotonic() + _OUTAGE_S

    def _in_background(self, work: Callable[[], None], done: Callable[[Exception | None], None]) -> None:
        def finish(error: Exception | None) -> None:
            self._busy = False
            done(error)
            self._changed()

        self._busy = True
        self._loop.in_thread(work, finish)

    def _pause(self, seconds: float) -> None:
        def resume() -> None:
            self._busy = False
            self._changed()

        self._busy = True
        self._loop.later(seconds, resume)

    def _heartbeat(self) -> None:
        """Send a heartbeat. If the supervisor has been silent too long, kill the task, and later exit."""
        memory, meter = self._process.memory, self._process.meter
        beat: Heartbeat = {"type": "heartbeat", "idle_s": 0.0, "use": {}, "breakpoint": ""}
        if self._process.running and memory and meter:
            memory.sample_oom_kills()
            if self._process.steps.take_news():
                meter.note_activity()
            meter.look()
            self._process.steps.look(is_paused=bool(meter.breakpoint))
            beat = {"type": "heartbeat", "idle_s": meter.idle_s, "use": meter.use, "breakpoint": meter.breakpoint}
            self._manage_fork_server(meter.use.get("memory_bytes", 0))
        self._site.note(self._placement, self._process.facts)
        self._send_steps()
        self._beats += 1
        if not self._is_assigned or self._beats % self._assignment["heartbeat_every"] == 0:
            self._uplink.send(beat)
        self._uplink.drop_if_quiet_for(min(_QUIET_LINK_S, self._site.cut_off_s / 2))
        alone_s = self._loop.monotonic() - self._heard_at
        if alone_s > self._site.cut_off_s:
            self._process.stop(0, {"lost": "it was cut off from its supervisor"})
        is_abandoned = not self._welcomed and self._site.supervisor_is_gone()
        if is_abandoned:
            self._process.stop(self._site.preemption_s, {"lost": "its supervisor is gone"})
        if (is_abandoned or alone_s > self._site.orphaned_s) and self._exit_code is None:
            self._exit_code = 0
            self._changed()

    def _send_steps(self, again: bool = False) -> None:
        steps, attempt = self._process.steps, self._process.facts["attempt"]
        if self._welcomed and steps.last:
            points = steps.take() or [steps.last] * again
            # Other tasks send only their latest values: the supervisor prefers the first task's curves.
            points = points if self._assignment["is_first"] else thinned(points, 1)
            self._uplink.send({"type": "steps", "attempt": attempt, "points": points, "stalled_s": steps.stalled_s})

    def _manage_fork_server(self, used_bytes: int) -> None:
        self._fork_policy.make_room(used_bytes, self._assignment["memory_bytes"])
        if self._fork_policy.start_is_due():
            command = self._command(self._process.facts["attempt"])
            self._loop.in_thread(partial(self._fork_policy.get_ready, self._assignment, *command), lambda error: None)

    def _check_memory(self) -> None:
        memory = self._process.memory
        if self._process.running and memory and memory.over(self._assignment["memory_bytes"] or 0):
            self._process.stop(0, {"out_of_memory": True})

    def _forward_signal(self, number: int) -> None:
        if self._site.forwards_signals:
            self._process.signal(number)

    def preempt(self) -> None:
        """Act on the platform's SIGTERM."""
        self._site.told_to_stop()
        self._process.stop(self._site.preemption_s, {"preempted": self._site.preemption_reason})
        if self._exit_code is None:
            self._exit_code = LEFT_EARLY
        self._changed()

    def _say_goodbye(self) -> None:
        """Leave once the supervisor has the last lines and knows that the task is free, or cannot be told."""
        if self._goodbye_timer is None:
            if self.is_released and not (self._busy or self._unsaved):
                self._site.leaving()
            has_news = (
                self._process.facts["attempt"] > 0 and self._loop.monotonic() - self._heard_at < self._site.cut_off_s
            )
            self._goodbye_timer = self._loop.later(_GOODBYE_S if has_news or self._welcomed else 0, self._loop.stop)
        if self._welcomed and self._outbox.empty:
            self._uplink.send({"type": "goodbye"})


def _is_permanent(error: Exception) -> bool:
    """Whether retrying cannot help. Reads `StoreError.permanent` by name, to keep that import out of local agents."""
    return bool(getattr(error, "permanent", False))
