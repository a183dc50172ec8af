"""A driver, agents and machines for the lifecycle to steer. Orders and reports queue, and arrive when told to."""

import json
from collections import Counter, deque
from dataclasses import replace

from tests.unit.core.story import PEER_LOST, SIGKILL
from tfrun.core.causes import Ending, Failure, Raised, classify
from tfrun.core.cluster import role_of
from tfrun.core.ledger import FINAL_STATES, FINISHED, HELD, LAUNCHED, Ledger
from tfrun.core.lifecycle import decide
from tfrun.core.phrases import notices
from tfrun.core.serialization import to_plain
from tfrun.core.status import job_status
from tfrun.core.world import ABSENT, PREPARE, PRESENT, RELEASE, RUN, SILENT, Observed, TaskReport
from tfrun.frameworks.tensorflow import TENSORFLOW


class Agent:
    def __init__(self, placement, address):
        self.truth = TaskReport(PRESENT, placement, address)
        self.orders, self.reports, self.past = deque(), deque([self.truth]), [self.truth]
        self.sent = self.order = None
        self.silent = self.leaving = False
        self.ending = {}

    def change(self, **changes):
        self.truth = replace(self.truth, **changes)
        self.reports.append(self.truth)
        self.past.append(self.truth)


class Simulation:
    """Every step checks what must hold at all times. `finish` checks that the job then ends."""

    def __init__(self, job):
        self.job, self.now = job, 0.0
        self.ledger = Ledger.new(job, self.now)
        self.agents = {}
        self.seen = dict.fromkeys(job.tasks, TaskReport())
        self.cancelled = self.wants_stacks = False
        self.granted, self.crashed_at_exit, self.unsaved = set(), set(), set()
        self.members = [task for task in job.tasks if role_of(task) != "tensorboard"]
        self.deciders = [task for task in job.tasks if role_of(task) in job.policy.deciders]
        self.placings, self.moves = 0, Counter()
        self.prepared, self.launched, self.started, self.finished = set(), set(), set(), set()
        self.restarts, self.barriers = set(), {1}
        self.look()

    # The driver.

    def look(self):
        reports = {
            task: replace(report, presence=SILENT) if task in self.agents and self.agents[task].silent else report
            for task, report in self.seen.items()
        }
        if self.wants_stacks:
            reports = {task: replace(report, stacks_wanted=True) for task, report in reports.items()}
        observed, before = Observed(reports, self.cancelled), self.ledger
        self.unsaved |= {(task, each.attempt) for task, each in reports.items() if each.saving or each.save_failed}
        self.ledger, self.desired = decide(self.job, before, observed, self.now)
        assert self.desired.wake_at is None or self.desired.wake_at > self.now
        if self.ledger is not before:
            self._check_change(before, self.ledger, observed)
        for task, agent in self.agents.items():
            if not agent.silent and agent.sent != self.desired.orders[task]:
                agent.sent = self.desired.orders[task]
                agent.orders.append(agent.sent)

    def _check_change(self, before, after, observed):
        assert before.state not in FINAL_STATES, "a final state changed"
        assert before.verdict in (None, after.verdict)
        assert after.sequence == before.sequence + 1
        again = decide(self.job, after, observed, self.now)
        assert again == (after, self.desired), "a decision was left for a look that may never come"
        notices(self.job.policy, before, after)
        job_status(TENSORFLOW, self.job, after, observed, self.now, "local", None)

        self.restarts |= {(restart.at, restart.cause) for restart in after.history}
        free = sum(cause.kind in ("preempted", "lost") for _, cause in self.restarts)
        self.granted |= {
            (each.at, each.cause) for each in after.history if each.cause.kind == "error" and not each.counted
        }
        assert all(cause.exit_code == 42 for _, cause in self.granted), "an error was restarted for free"
        free += len(self.granted)
        assert free <= self.job.policy.max_free_restarts
        assert len(self.restarts) - free <= self.job.policy.max_restarts
        latest = after.history[-4:]
        assert sum((each.at, each.cause) in self.granted for each in latest) < 4, "exit 42 is free without end"
        if after.verdict and not before.verdict and after.verdict.limit == "timeout":
            is_late = self.now >= after.started_at + self.job.policy.timeout_s + 10
            assert is_late or not self.wants_stacks, "a timeout did not wait for the stacks"
        self.barriers |= {restart.attempt for restart in after.history if not restart.tasks}

        for task, entry in after.tasks.items():
            old = before.tasks[task]
            assert entry.attempt >= old.attempt
            if entry.attempt > old.attempt:
                assert task in self.members
                assert old.phase != FINISHED or entry.attempt in self.barriers, "a finished task runs again"
                assert after.trained_at is None or role_of(task) == "evaluator", "a trained job trains again"
            if entry.phase == LAUNCHED and replace(entry, exited_at=old.exited_at) != old:
                assert (task, entry.attempt) not in self.launched, "an attempt was launched twice"
                self.launched.add((task, entry.attempt))
                waited_for = self.members if entry.attempt in self.barriers else [task]
                assert all((peer, entry.attempt) in self.prepared for peer in waited_for), "launched before the barrier"
        if after.state in FINAL_STATES:
            assert not any(report.may_be_running for report in observed.tasks.values())
            assert (after.verdict.cause is not None) == (after.state == "Failed")
        if after.verdict and not before.verdict and after.verdict.state == "Succeeded":
            for task, entry in after.tasks.items():
                is_unsaved = entry.phase == LAUNCHED and (task, entry.attempt) in self.unsaved
                assert not is_unsaved, "a success left outputs unsaved"
        if after.state == "Succeeded":
            assert all((task, after.tasks[task].attempt) in self.finished for task in self.deciders)
            if any((task, after.tasks[task].attempt) in self.crashed_at_exit for task in self.deciders):
                assert "at exit" in after.verdict.note

    def restart_driver(self, _task):
        saved = Ledger.from_plain(json.loads(json.dumps(to_plain(self.ledger))))
        assert saved == self.ledger
        self.ledger, self.cancelled = saved, False
        self.seen = dict.fromkeys(self.job.tasks, TaskReport())
        for task in self.agents:
            self.cut_off(task)

    def cancel(self, _task):
        self.cancelled = True

    def want_stacks(self, _task):
        self.wants_stacks = not self.wants_stacks

    def tick(self, _task):
        self.now += 0.7

    def wake(self, _task):
        self.now = min(self.desired.wake_at or self.now, self.now + 100)

    # The network. Each returns whether it did anything.

    def cut_off(self, task):
        agent = self.agents.get(task)
        if agent:
            agent.silent, agent.sent = True, None
            agent.orders.clear()

    def hear(self, task):
        agent = self.agents.get(task)
        if agent and agent.silent:
            agent.silent, agent.reports = False, deque([agent.truth])
        if agent and agent.reports:
            self.seen[task] = agent.reports.popleft()
            return True
        return False

    def hear_stale(self, task):
        agent = self.agents.get(task)
        if agent:
            self.seen[task] = agent.past[int(self.now * 10 + self.ledger.sequence) % len(agent.past)]
            agent.reports.append(agent.truth)

    # The machines.

    def place(self, task):
        if task in self.agents or not self.desired.orders[task].needs_machine:
            return False
        self.placings += 1
        self.agents[task] = Agent(f"machine-{self.placings}", f"{task}:{2222 + self.moves[task]}")
        return True

    def move(self, task):
        """Its next machine will have another address."""
        self.moves[task] += 1

    def lose(self, task):
        self.agents.pop(task, None)
        self.seen[task] = replace(
            self.seen[task], presence=ABSENT, running=False, paused=False, saving=False, ready_for=0
        )

    def lose_role(self, task):
        for peer in self.job.tasks[task].tasks:
            self.lose(peer)

    def replace_unseen(self, task):
        if self.agents.pop(task, None) and not self.place(task):
            self.lose(task)

    def obey(self, task):
        agent = self.agents.get(task)
        if agent is None:
            return False
        received = bool(agent.orders)
        order = agent.order = agent.orders.popleft() if received else agent.order
        truth = agent.truth
        if truth.running and (agent.leaving or order.action != RUN or order.attempt > truth.attempt):
            if truth.saving:
                self.fail_to_save(task)
            elif agent.leaving:
                self._end(task, 0)
            else:
                agent.change(running=False, paused=False, exit_code=0, stopped_by_us=True)
        elif not agent.reports and (agent.leaving or (order and order.action == RELEASE)):
            self.lose(task)
        elif order is None or agent.leaving or order.attempt <= truth.attempt:
            return received
        elif order.action == PREPARE and truth.ready_for != order.attempt:
            self.prepared.add((task, order.attempt))
            agent.change(ready_for=order.attempt)
        elif order.action == RUN and truth.ready_for == order.attempt:
            self._start(task, agent, order.attempt)
        else:
            return received
        return True

    def _start(self, task, agent, attempt):
        assert (task, attempt) not in self.started, "an attempt ran twice"
        self.started.add((task, attempt))
        if attempt in self.barriers and task in self.members:
            peers = [self.agents[peer].truth for peer in self.members if peer in self.agents]
            assert not any(peer.running and peer.attempt < attempt for peer in peers), "two attempts overlap"
        agent.ending = {}
        fresh = {"exit_code": None, "stopped_by_us": False, "failure": None, "save_failed": False, "crash_at_exit": ""}
        agent.change(attempt=attempt, running=True, idle_s=0, **fresh)

    # The processes.

    def _running(self, task):
        return task in self.agents and self.agents[task].truth.running

    def _end(self, task, code, crash="", **facts):
        if not self._running(task):
            return False
        agent = self.agents[task]
        agent.ending.update(facts)
        failure = classify(TENSORFLOW.errors, task, agent.truth.attempt, Ending(self.now, code, **agent.ending))
        if code == 0 and failure is None:
            self.finished.add((task, agent.truth.attempt))
        ended = {"exit_code": code, "failure": failure, "crash_at_exit": crash}
        agent.change(running=code is None, paused=False, saving=False, **ended)
        return True

    def succeed(self, task):
        return self._end(task, 0)

    def finish_and_save_slowly(self, task):
        if self._running(task) and task in self.members and not self.agents[task].ending:
            self.agents[task].change(saving=True)

    def fail_to_save(self, task):
        if self._running(task) and (agent := self.agents[task]).truth.saving:
            failure = Failure(task, "error", "its outputs could not be saved", self.now, agent.truth.attempt)
            agent.change(running=False, saving=False, exit_code=0, save_failed=True, failure=failure)

    def abort_at_exit(self, task):
        if self._end(task, 0, crash="SIGABRT"):
            self.crashed_at_exit.add((task, self.agents[task].truth.attempt))

    def ask_for_a_restart(self, task):
        self._end(task, 42)

    def keep_asking_for_restarts(self, task):
        for _ in range(5):
            self.settle()
            for member in self.members:
                self.ask_for_a_restart(member)
            self.tick(task)
            self.look()

    def crash(self, task):
        self._end(task, SIGKILL)

    def run_out_of_memory(self, task):
        self._end(task, SIGKILL, out_of_memory=True)

    def raise_error(self, task):
        self._end(task, 1, raised=Raised("ValueError", "bad", "", self.now))

    def raise_and_linger(self, task):
        self._end(task, None, raised=Raised("ValueError", "bad", "", self.now))

    def lose_a_peer(self, task):
        self._end(task, 1, raised=Raised(*PEER_LOST, "", self.now))

    def preempt(self, task):
        if task in self.agents:
            self.agents[task].leaving = True
            self._end(task, None, preempted="drained")

    def pause(self, task):
        if self._running(task):
            self.agents[task].change(paused=True)

    def fall_idle(self, _task):
        for agent in self.agents.values():
            if agent.truth.running:
                agent.change(idle_s=1000)

    # Whole stretches.

    def settle(self, starved=None):
        """Let every order and report arrive, with no time passing."""
        for _ in range(200):
            moved = False
            for task in self.job.tasks:
                # A job with no machine at all may queue for ever, so one is always found for it.
                starving = task == starved and bool(self.agents)
                if any([not starving and self.place(task), self.obey(task), self.hear(task)]):
                    moved = True
                    self.look()
            if not moved:
                return
        raise AssertionError("orders and reports never come to rest")

    def catch_up(self, _task):
        self.settle()

    def catch_up_without(self, task):
        self.settle(starved=task)

    def come_back_late_and_elsewhere(self, task):
        self.lose_role(task)
        self.look()
        self.catch_up_without(task)
        self.move(task)

    def finish(self, starved):
        """No more faults: scripts that can finish do, servers and evaluators never exit, `starved` stays unplaced."""
        for _ in range(100):
            self.settle(starved)
            if self.ledger.state in FINAL_STATES:
                assert not self.agents, "a machine is still held"
                return
            waiting = self.ledger.incident or any(self.ledger.tasks[task].phase == HELD for task in self.members)
            saving = [task for task, agent in self.agents.items() if agent.truth.saving]
            if self.desired.wake_at is not None and waiting:
                self.now = self.desired.wake_at
            elif not any([self.succeed(task) for task in (*self.deciders, *saving)]):  # noqa: C419
                assert self.desired.wake_at is not None, "stalled: nothing will be reported, and no wake is set"
                self.now = self.desired.wake_at
            self.look()
        raise AssertionError("the job never ends")
