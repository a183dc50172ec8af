"""The Platform on YARN: which container has which task. All but the constructor runs in the supervisor's loop."""

from __future__ import annotations

import base64
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Mapping

from tfrun.backends.yarn.container import exits, layout
from tfrun.backends.yarn.container.managers import Exit, Grant, Managers, News
from tfrun.core.cluster import role_of
from tfrun.core.ledger import LAUNCHED
from tfrun.core.units import format_bytes, plural
from tfrun.runtime.net import wire
from tfrun.runtime.net.messages import AgentState
from tfrun.runtime.net.wire import Message
from tfrun.runtime.processes import KILLED_CODE
from tfrun.runtime.supervisor.platform import Platform
from tfrun.runtime.supervisor.supervisor import Supervisor

_START_TRIES = 3
# How long a node is avoided after a failed start: until other nodes have had their turn, or longer if the job is known
# to start on another. Never for good, since it may be the only one with room.
_AVOID_BRIEFLY_S, _AVOID_S = 4.0, 60.0
_SAY_WAITING_AFTER_S = 5.0
# How long to wait for a container's exit status, which tells more than a sidecar that refuses connections.
_PROBE_AFTER_S = 8.0
_SIDECAR_TIMEOUT_S = 10.0
_NEWS_INTERVAL_S = 2.0


@dataclass
class Holding:
    id: str
    node: str
    # The port of the container's sidecar, once its agent has arrived.
    sidecar_port: int = 0
    # The task's last agent before this container's.
    placement_before: str = ""
    told: Message | None = None
    is_called: bool = False

    @property
    def host(self) -> str:
        return self.node.rpartition(":")[0]


class Allocator(Platform):
    def __init__(
        self,
        managers: Managers,
        job: layout.YarnDocument,
        own_address: Mapping[str, Any],
        tokens: Callable[[], bytes],
        save: Callable[[dict[str, Any]], None],
    ) -> None:
        """`save` keeps what a later ApplicationMaster gives to `adopt`."""
        self._managers, self._job, self._own_address = managers, job, own_address
        self._tokens, self._save = tokens, save
        self._held: dict[str, Holding] = {}
        self._wanted: list[str] = []
        self._failed_starts: Counter[str] = Counter()
        # For each role, the nodes on which one of its agents has started.
        self._good_hosts: defaultdict[str, set[str]] = defaultdict(set)

    def adopt(self, saved: Mapping[str, Any], survivors: list[str]) -> None:
        """YARN may name some survivors only later, so every saved container is called, whether named or not."""
        for task, each in saved.items():
            self._held[task] = Holding(each["id"], each["node"], each[layout.SIDECAR_KEY])
        self._release_unknown(survivors)
        self._changed()

    def attach(self, supervisor: Supervisor) -> None:
        super().attach(supervisor)
        for task, holding in self._held.items():
            holding.placement_before = supervisor.slots[task].placement
        self._spread_news()
        supervisor.loop.every(_NEWS_INTERVAL_S, self._spread_news)

    def provide(self, task: str, last_address: str) -> None:
        if task in self._held and self._has_connected(task):
            self.remove(task)  # Its agent has said goodbye.
        if task not in self._held and task not in self._wanted and self._failed_starts[task] < _START_TRIES:
            self._wanted.append(task)
            self._managers.request(role_of(task))
            self.supervisor.loop.later(_SAY_WAITING_AFTER_S, partial(self._say_waiting, task))

    def check(self, task: str) -> None:
        self._managers.hurry()
        if task in self._held and self.supervisor.slots[task].quiet_s > _PROBE_AFTER_S:
            self._call(task, self._held[task], self._news(), lambda: None)

    def remove(self, task: str) -> None:
        if task in self._held:
            self._managers.release(self._held.pop(task).id)
            self._changed()

    def hand_on(self) -> dict[str, Any] | None:
        """After the job's end, release busy containers and return the rest for `adopt`. None if a request is open."""
        for task in list(self._held):
            if self.supervisor.slots[task].taken or not self._has_connected(task):
                self._managers.release(self._held.pop(task).id)
        return None if self._wanted else self._arrived()

    def hear(self, news: News) -> None:
        self._release_unknown(news.survivors)
        for grant in news.grants:
            self._start(grant)
        for ending in news.exits:
            self.ended(ending)
        for task in self._wanted[:1] if news.refusal else ():
            self.supervisor.cannot_start(task, f"YARN refused the job's containers: {news.refusal}")

    def arrived(self, container_id: str, sidecar_port: int) -> None:
        if task := self._task_in(container_id):
            holding = self._held[task]
            self._good_hosts[role_of(task)].add(holding.host)
            holding.sidecar_port, holding.told = sidecar_port, {"type": layout.NEWS_REQUEST, **self._own_address}
            self._changed()

    def ended(self, ending: Exit) -> None:
        task = self._task_in(ending.id)
        if task is None:
            return
        holding, slot = self._held[task], self.supervisor.slots[task]
        reason = exits.describe(ending.status, ending.diagnostics)
        if not (slot.taken or self._has_connected(task)):
            self._start_failed(task, reason, counts=ending.status not in exits.BY_THE_CLUSTER)
        elif ending.status == exits.ABORTED and slot.taken:
            # A container outlives its NodeManager. If its sidecar does not answer, its silence settles the matter.
            self._call(task, holding, {"type": layout.LEAVE_REQUEST}, partial(self._gone, task, reason), reason)
        else:
            self._note_verdict(task, ending, reason)
            self._gone(task, reason)

    def _note_verdict(self, task: str, ending: Exit, reason: str) -> None:
        slot, entry = self.supervisor.slots[task], self.supervisor.ledger.tasks[task]
        facts: AgentState = {"attempt": entry.attempt, "at": time.time(), "exit_code": KILLED_CODE}
        if slot.taken and ending.status in exits.OUT_OF_MEMORY:
            self.supervisor.say(f"{task}: {reason}.")
            slot.update({**facts, "out_of_memory": True})
        elif slot.taken and ending.status in exits.PREEMPTED and entry.phase == LAUNCHED:
            slot.update({**facts, "preempted": reason})

    def _start(self, grant: Grant) -> None:
        task = next(task for task in self._wanted if role_of(task) == grant.role)
        self._wanted.remove(task)
        slot = self.supervisor.slots[task]
        holding = self._held[task] = Holding(grant.id, grant.node, placement_before=slot.placement)
        if not slot.taken:
            self.supervisor.agent_gone(task, f"{holding.host} is fetching its environment")
        arguments = ["agent", task, *(str(self._own_address[key]) for key in ("host", "port"))]

        def done(error: Exception | None) -> None:
            if error and self._held.get(task) is holding and not self._has_connected(task):
                self._start_failed(task, str(error), counts=True)

        self.supervisor.loop.in_thread(lambda: self._managers.start(grant, arguments, self._tokens()), done)

    def _start_failed(self, task: str, reason: str, counts: bool) -> None:
        if counts:
            host = self._held[task].host
            is_nodes_fault = bool(self._good_hosts[role_of(task)] - {host})
            self._failed_starts[task] += not is_nodes_fault
            self._managers.blacklist(host, True)
            lift = partial(self._managers.blacklist, host, False)
            self.supervisor.loop.later(_AVOID_S if is_nodes_fault else _AVOID_BRIEFLY_S, lift)
        self._gone(task, reason)
        if self._failed_starts[task] >= _START_TRIES:
            self.supervisor.cannot_start(task, f"in {_START_TRIES} tries, {reason}")

    def _gone(self, task: str, reason: str) -> None:
        if self._has_connected(task):
            del self._failed_starts[task]
        self.remove(task)
        self.supervisor.agent_gone(task, reason)

    def _say_waiting(self, task: str) -> None:
        if task in self._wanted and not self.supervisor.slots[task].taken:
            wanted = self._job["roles"][role_of(task)]
            parts = [format_bytes(wanted["memory_mb"] * 2**20), plural(wanted["vcores"], "vcore")]
            parts += [plural(wanted["gpus"], "GPU")] if wanted["gpus"] else []
            parts += [f"label {wanted['label']}"] if wanted["label"] else []
            queue = f"the queue {self._job['queue']}" if self._job["queue"] else "the queue"
            self.supervisor.agent_gone(task, f"{queue} has no room for a container ({', '.join(parts)})")

    def _news(self) -> Message:
        tokens = self._tokens()
        fresh = {"tokens": base64.b64encode(tokens).decode()} if tokens else {}
        job = {"job": self._job} if self._job["held"] else {}
        return {"type": layout.NEWS_REQUEST, **self._own_address, **fresh, **job}

    def _spread_news(self) -> None:
        """Tell containers where this supervisor is, and give them the newest tokens, and held ones the job."""
        news = self._news()
        for task, holding in self._held.items():
            if holding.told != news:
                self._call(task, holding, news, partial(setattr, holding, "told", news))

    def _call(
        self,
        task: str,
        holding: Holding,
        message: Message,
        answered: Callable[[], None],
        if_gone: str = "its container is gone",
    ) -> None:
        def ask() -> None:
            sidecar = (holding.host, holding.sidecar_port)
            wire.ask(sidecar, layout.sidecar_credentials(self._job), message, _SIDECAR_TIMEOUT_S)

        def done(error: Exception | None) -> None:
            holding.is_called = False
            if self._held.get(task) is not holding:
                return
            if error is None:
                answered()
            # A sidecar closes only after the rest of its container has gone.
            elif isinstance(error, ConnectionRefusedError) or not self.supervisor.slots[task].taken:
                self._gone(task, if_gone)

        if holding.sidecar_port and (message["type"] == layout.LEAVE_REQUEST or not holding.is_called):
            holding.is_called = True
            self.supervisor.loop.in_thread(ask, done)

    def _release_unknown(self, container_ids: list[str]) -> None:
        for container_id in container_ids:
            if self._task_in(container_id) is None:
                self._managers.release(container_id)

    def _has_connected(self, task: str) -> bool:
        return self.supervisor.slots[task].placement != self._held[task].placement_before

    def _task_in(self, container_id: str) -> str | None:
        return next((task for task, holding in self._held.items() if holding.id == container_id), None)

    def _changed(self) -> None:
        self._save(self._arrived())

    def _arrived(self) -> dict[str, Any]:
        return {
            task: {"id": each.id, "node": each.node, layout.SIDECAR_KEY: each.sidecar_port}
            for task, each in self._held.items()
            if each.sidecar_port
        }
