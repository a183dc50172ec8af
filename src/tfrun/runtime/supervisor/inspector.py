"""Collects tasks' stacks, detects hangs, samples resource usage, and relays TensorBoard requests."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Callable, Mapping, Sequence

from tfrun.core import stacks
from tfrun.core.cluster import TENSORBOARD, rank_name, role_of, task_name, task_of
from tfrun.core.ledger import FINISHED, LAUNCHED
from tfrun.core.lifecycle import run_deadline
from tfrun.core.stacks import Stacks, Thread, group_stacks, traceback_of
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration
from tfrun.core.usage import UsageHistory
from tfrun.core.world import PRESENT, SILENT, TaskReport
from tfrun.runtime.agent import stack_reader, tensorboard_proxy
from tfrun.runtime.net.wire import Message
from tfrun.runtime.supervisor.agent_rpc import AgentRpc

if TYPE_CHECKING:
    from tfrun.runtime.supervisor.supervisor import Supervisor

LONG_SILENCE_S = 300.0
USE_INTERVAL_S = 5.0
_MARGIN_S = 3.0
_FRAMES_IN_A_REPLY = 10_000
_FRAMES_IN_A_STATUS = 300

# Sends the answer to a request.
Reply = Callable[[Message], None]


class Inspector:
    def __init__(self, supervisor: Supervisor, record: Callable[[Message], None], changed: Callable[[], None]) -> None:
        self.questions = AgentRpc(supervisor.loop)
        self._supervisor, self._record, self._changed = supervisor, record, changed
        self._hang_timeout_s = supervisor.job.policy.hang_timeout_s
        self._saved: Stacks | None = None
        self._history: UsageHistory | None = None
        self._noted_at = 0.0
        # The attempt in which every task is idle, while they are. `_saved` then has their stacks.
        self._stuck_in: int | None = None
        self._is_reading_stacks = False
        self._asked_at_timeout = self._saved_at_timeout = False

    def restore(self, last: JobStatus) -> None:
        """Keep what an earlier supervisor had gathered."""
        self._saved, self._history = last.saved_stacks, last.usage

    def idle_limit_s(self, task: str) -> float | None:
        """After how long an idle task counts as hung. None for a role that may idle."""
        policy = self._supervisor.job.policy
        may_idle = role_of(task) in (*policy.followers, *policy.bystanders)
        return None if may_idle else self._hang_timeout_s or LONG_SILENCE_S

    def beat(self) -> None:
        self._note_use()
        self._save_at_timeout()
        if not self._all_idle():
            if self._stuck_in is not None:
                self._stuck_in = None
                self._changed()
        elif self._stuck_in != self._supervisor.ledger.attempt and not self._is_reading_stacks:
            self._is_reading_stacks = True
            self._gather(partial(self._note_hang, self._supervisor.ledger.attempt))

    def with_findings(self, reports: dict[str, TaskReport]) -> dict[str, TaskReport]:
        """Add hang details to the reports. Idleness and timeouts are held back until the stacks are saved."""
        self._save_at_timeout()
        if self._supervisor.job.policy.timeout_s is not None and not self._saved_at_timeout:
            reports = {task: replace(report, stacks_wanted=report.running) for task, report in reports.items()}
        if self._hang_timeout_s is None:
            return reports
        if self._stuck_in != self._supervisor.ledger.attempt or self._saved is None:
            return {task: replace(report, idle_s=0.0) for task, report in reports.items()}
        watched = set(self._watched())
        for group in self._saved.groups:
            suspects = [task for task in map(task_of, group.tasks) if task in watched]
            if suspects:
                task = max(suspects, key=lambda name: reports[name].idle_s)
                stack = traceback_of(group.threads[0]) if group.threads else ""
                return {**reports, task: replace(reports[task], stuck_summary=self._saved.summary, stuck_stack=stack)}
        return reports

    def added_to(self, status: JobStatus) -> JobStatus:
        """Return the status with resource usage, saved stacks and any hang added."""
        slots = self._supervisor.slots
        uses = (slots[task.name].use for task in status.tasks)
        tasks = tuple(
            replace(task, **vars(use)) if use.peak_memory_bytes else task for task, use in zip(status.tasks, uses)
        )
        is_silent = self._stuck_in == self._supervisor.ledger.attempt and not (status.ended or status.cause)
        detail = self._hang_message() if is_silent else status.detail
        return replace(status, tasks=tasks, detail=detail, saved_stacks=self._saved, usage=self._history)

    def answer_stacks(self, _: Message, reply: Reply) -> None:
        self._gather(lambda found: reply({"type": "done", "stacks": found.within(_FRAMES_IN_A_REPLY).to_dict()}))

    def answer_board(self, request: Message, reply: Reply) -> None:
        def answered(answer: Message | None) -> None:
            reply({**(answer or {"problem": "its TensorBoard is out of touch"}), "type": "done"})

        slot = self._supervisor.slots.get(task_name(TENSORBOARD, 0))
        if slot is None:
            answered({"problem": "it was not started with --tensorboard"})
        else:
            self.questions.ask(slot, request, tensorboard_proxy.TIMEOUT_S + _MARGIN_S, answered)

    def _watched(self) -> list[str]:
        ledger = self._supervisor.ledger
        if ledger.hold or ledger.incident or ledger.verdict or ledger.trained_at is not None:
            return []
        return [task for task, entry in ledger.tasks.items() if entry.phase == LAUNCHED and self.idle_limit_s(task)]

    def _all_idle(self) -> bool:
        slots, entries = self._supervisor.slots, self._supervisor.ledger.tasks
        watched = self._watched()
        return bool(watched) and all(
            slots[task].runs(entries[task].attempt) and slots[task].idle_s >= (self.idle_limit_s(task) or 0)
            for task in watched
        )

    def _note_hang(self, attempt: int, found: Stacks) -> None:
        self._is_reading_stacks = False
        if attempt != self._supervisor.ledger.attempt or not self._all_idle():
            return
        self._stuck_in = attempt
        self._save(found)
        name = self._supervisor.job.name
        if self._hang_timeout_s is None:
            self._supervisor.say(f"There has been {self._hang_message()}. The job goes on. See: tfrun stacks {name}")
        else:
            self._supervisor.say(f"There has been {self._hang_message()}. See: tfrun stacks {name} --saved")
        self._supervisor.notifier.hung(self._supervisor.status(), self._hang_message())
        self._changed()

    def _save_at_timeout(self) -> None:
        def done(found: Stacks) -> None:
            self._saved_at_timeout = True
            if any(group.problem != stacks.NOT_RUNNING for group in found.groups):
                self._save(found)
            self._changed()

        ledger = self._supervisor.ledger
        is_due = self._supervisor.loop.time() >= run_deadline(self._supervisor.job.policy, ledger)
        if is_due and not self._asked_at_timeout and ledger.verdict is None and ledger.trained_at is None:
            self._asked_at_timeout = True
            self._gather(done)

    def _save(self, found: Stacks) -> None:
        self._saved = replace(found.within(_FRAMES_IN_A_STATUS), saved=True)
        attempt = self._supervisor.ledger.attempt
        self._record({"type": "stacks", "attempt": attempt, **found.within(_FRAMES_IN_A_REPLY).to_dict()})

    def _hang_message(self) -> str:
        waited = format_duration(self._hang_timeout_s or LONG_SILENCE_S)
        return f"no progress for over {waited}: {self._saved.summary if self._saved else ''}"

    def _gather(self, done: Callable[[Stacks], None]) -> None:
        slots = {task: slot for task, slot in self._supervisor.slots.items() if role_of(task) != TENSORBOARD}
        seen: dict[str, dict[str, Sequence[Thread] | str]] = {}

        def answered(task: str, answer: Message | None) -> None:
            answer = answer or {"problem": stacks.OUT_OF_TOUCH}
            seen[task] = {
                rank_name(task, each.get("rank")): _threads_in(each) for each in answer.get("ranks", [answer])
            }
            if len(seen) == len(slots):
                supervisor = self._supervisor
                in_order = {name: threads for task in slots for name, threads in seen[task].items()}
                done(
                    group_stacks(
                        supervisor.framework, supervisor.job.policy.followers, in_order, supervisor.loop.time()
                    )
                )

        for task, slot in slots.items():
            if self._supervisor.ledger.tasks[task].phase == FINISHED:
                answered(task, {"problem": stacks.FINISHED})
            elif slot.presence == PRESENT:
                self.questions.ask(
                    slot, {"type": "stacks"}, stack_reader.TIMEOUT_S + _MARGIN_S, partial(answered, task)
                )
            else:
                answered(task, None if slot.presence == SILENT else {"problem": stacks.NOT_RUNNING})

    def _note_use(self) -> None:
        now, slots = self._supervisor.loop.time(), self._supervisor.slots
        # Each reading rewrites the status, whose size grows with the job.
        least_s = max(USE_INTERVAL_S + len(slots) / 100, self._history.step_s + 0.1 if self._history else 0)
        if now - self._noted_at < least_s or self._supervisor.ledger.verdict:
            return
        uses = {task: slot.take_use() for task, slot in slots.items()}
        if self._history or any(use.cpu_cores is not None for use in uses.values()):
            self._noted_at, self._history = now, (self._history or UsageHistory()).adding(now, uses)
            self._changed()


def _threads_in(answer: Mapping[str, object]) -> Sequence[Thread] | str:
    threads = answer.get("threads")
    if isinstance(threads, list) and threads:
        return [Thread.from_plain(thread) for thread in threads]
    return str(answer.get("problem", stacks.NO_ANSWER))
