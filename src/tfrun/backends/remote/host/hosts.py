"""The supervisor's Platform on hosts that each run a daemon."""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, cast

from tfrun.backends.remote.host import layout, placement
from tfrun.backends.remote.host.messages import AgentOrder, HostOrder, HostReport, Notice
from tfrun.core import causes
from tfrun.core.units import format_duration
from tfrun.runtime.agent.site import HEARTBEAT_S
from tfrun.runtime.net.wire import Message
from tfrun.runtime.supervisor.inspector import Reply
from tfrun.runtime.supervisor.platform import Platform
from tfrun.runtime.supervisor.supervisor import Supervisor

_STARTS_TRIED = 3
_SILENT_AFTER_S = 5.0
_LEAVE_TIMEOUT_S = 10.0


@dataclass
class Host:
    name: str
    slots: float = math.inf
    # Where a client reaches it, if not at the address of its tasks.
    reach: str = ""
    report: HostReport | None = None
    reply: Reply | None = None
    # Counted by the supervisor's own heartbeats, so that a pause of the supervisor's is not held against it.
    quiet_s: float = 0.0


class _Placed(NamedTuple):
    host: int
    order: AgentOrder


class Hosts(Platform):
    """It keeps nothing on disk: a supervisor that takes over learns from the daemons where the agents are."""

    def __init__(self, job: layout.RemoteDocument, hosts: list[Host]) -> None:
        self.job, self.hosts = job, hosts
        # Once this is set, agents are stopped and no more are started.
        self.notice: Notice | None = None
        self.last_host: dict[str, int] = {}
        self._placed: dict[str, _Placed] = {}
        self._given_up: set[str] = set()
        # The tasks that need an agent, each with its last port and the number of connections that its slot has had.
        self._waiting: dict[str, tuple[int, int]] = {}
        self._starts: Counter[str] = Counter()
        self._no_room_s = 0.0
        self._is_due = self._is_closing = False

    def attach(self, supervisor: Supervisor) -> None:
        super().attach(supervisor)
        supervisor.requests.update({layout.HOST_REQUEST: self._hear, layout.LOCATE_REQUEST: self._locate})
        supervisor.loop.every(HEARTBEAT_S, self.tick)

    def provide(self, task: str, last_address: str) -> None:
        connections = self.supervisor.slots[task].connections
        if task not in self._waiting or self._waiting[task][1] != connections:
            self._waiting[task], self._starts[task] = (int(last_address.rpartition(":")[2] or 0), connections), 0
            self._place_soon()

    def check(self, task: str) -> None:
        slot, placed = self.supervisor.slots[task], self._placed.get(task)
        if slot.taken and not (placed and placed.order["token"] == slot.placement) and self._has_heard_all():
            self.supervisor.agent_gone(task, "its agent was killed")

    def remove(self, task: str) -> None:
        if placed := self._placed.pop(task, None):
            self._given_up.add(placed.order["token"])
            self._send(placed.host)

    def close(self) -> None:
        self._is_closing = True
        self._placed.clear()
        for number in range(len(self.hosts)):
            self._send(number)
        if not self._have_all_left():
            self.supervisor.loop.later(_LEAVE_TIMEOUT_S, self.supervisor.loop.stop)
            self.supervisor.loop.run()

    # A backend may override these four.

    def tick(self) -> None:
        """Called each second."""
        if any(host.report for host in self.hosts):
            for host in self.hosts:
                host.quiet_s += HEARTBEAT_S
        for task, placed in list(self._placed.items()):
            if self.is_lost(self.hosts[placed.host]) and not self.supervisor.slots[task].taken:
                self.remove(task)
        self._no_room_s = self._no_room_s + HEARTBEAT_S if self._waiting.keys() - self._placed.keys() else 0.0
        self._place_soon()

    def variables(self, task: str, room: placement.Room) -> dict[str, str]:
        """What a task on that host inherits."""
        role, cores = self.supervisor.job.tasks[task], room.capacity["cores"]
        share = role.cpus or (cores and max(cores // max(room.load, 1), 1))
        found = self.supervisor.framework.thread_variables(role.threads(share)) if share else {}
        if interface := self.job["interface"]:
            found.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=f"={interface}")
        return {name: value for name, value in found.items() if name not in os.environ}

    def has_no_room(self, task: str, reason: str) -> None:
        """Called each second while no host can take a task."""
        limit_s = self.supervisor.job.policy.start_timeout_s
        if limit_s is not None and self._no_room_s > limit_s and task not in self._bystanders():
            waited = f"{format_duration(limit_s)} (--start-timeout)"
            self.supervisor.give_up(causes.UNSCHEDULABLE, f"{task} had no host for {waited}: {reason}")
        elif self.supervisor.slots[task].reason != reason:
            self.supervisor.agent_gone(task, reason)

    def on_host_stopping(self, host: Host) -> None:
        """Called once when a host's daemon reports a SIGTERM."""

    def is_lost(self, host: Host) -> bool:
        return host.quiet_s > self.job["cut_off_s"] or bool(host.report and host.report["left"])

    def give_notice(self, notice: Notice) -> None:
        self.notice = notice
        for number in range(len(self.hosts)):
            self._send(number)

    def _bystanders(self) -> list[str]:
        job = self.supervisor.job
        return [task for task, role in job.tasks.items() if role.name in job.policy.bystanders]

    def _has_heard_all(self) -> bool:
        return all(host.report or self.is_lost(host) for host in self.hosts)

    def _have_all_left(self) -> bool:
        return all(not host.report or host.report["left"] or host.quiet_s > _SILENT_AFTER_S for host in self.hosts)

    def _hear(self, message: Message, reply: Reply) -> None:
        report = cast(HostReport, message)
        number, host = report["number"], self.hosts[report["number"]]
        last, host.report, host.reply, host.quiet_s = host.report, report, reply, 0.0
        if self._is_closing:
            self._send(number)
            if self._have_all_left():
                self.supervisor.loop.stop()
            return
        if report["stopping"] and not (last and last["stopping"]):
            self.on_host_stopping(host)
        for task, order in report["running"].items():
            if task not in self._placed and order["token"] not in self._given_up:
                self._placed[task], self.last_host[task] = _Placed(number, order), number
        for task in [task for task, placed in self._placed.items() if placed.order["token"] in report["ended"]]:
            self._given_up.add(self._placed.pop(task).order["token"])
            if self.supervisor.slots[task].connection is None:
                self.check(task)
        self._send(number)
        self._place_soon()

    def _locate(self, request: Message, reply: Reply) -> None:
        placed = self._placed.get(request["task"])
        host = self.hosts[placed.host] if placed else None
        address = host and host.report and [host.reach or host.report["address"], host.report["exec_port"]]
        reply({"type": "done", "address": address})

    def _send(self, number: int) -> None:
        agents = {task: placed.order for task, placed in self._placed.items() if placed.host == number}
        order: HostOrder = {"type": "order", "agents": agents, "notice": self.notice, "leave": self._is_closing}
        if reply := self.hosts[number].reply:
            reply(dict(order))

    def _place_soon(self) -> None:
        # Once for all the tasks of a step, since each task's share of the cores depends on the others.
        if self._waiting and not self._is_due:
            self._is_due = True
            self.supervisor.loop.later(0, self._place)

    def _place(self) -> None:
        supervisor, self._is_due = self.supervisor, False
        if supervisor.ledger.verdict or self._is_closing:
            self._waiting.clear()
        self._waiting = {task: last for task, last in self._waiting.items() if not supervisor.slots[task].taken}
        due = {task: supervisor.job.tasks[task] for task in self._waiting if task not in self._placed}
        if self.notice or not due or not self._has_heard_all():
            return
        rooms, taken = self._rooms(), {gpu for placed in self._placed.values() for gpu in placed.order["gpus"]}
        chosen = {}
        for task in placement.in_order(due):
            if self._starts[task] >= _STARTS_TRIED:
                del self._waiting[task]
                where = f"{self.hosts[self.last_host[task]].name}. See {os.path.abspath(layout.OWN_LOG)}"
                supervisor.cannot_start(task, f"its agent keeps exiting on {where}")
            elif found := placement.place(due[task], rooms, taken, self.last_host.get(task, -1)):
                chosen[task] = found
            else:
                lacks = {number: room.lack(due[task], taken) for number, room in rooms.items()}
                said = (f"{host.name} {lacks.get(n, 'is out of touch')}" for n, host in enumerate(self.hosts))
                self.has_no_room(task, f"no host has room ({', '.join(said)})")
        for task, (number, gpus) in chosen.items():
            report = self.hosts[number].report
            assert report, "only hosts that have reported have a room"
            variables = self.variables(task, rooms[number])
            if any(role.gpus is not None for role in supervisor.job.roles) or "CUDA_VISIBLE_DEVICES" in variables:
                variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.values())
            token, port = report["instance"] + os.urandom(2).hex(), self._waiting[task][0]
            self._placed[task] = _Placed(number, {"token": token, "port": port, "gpus": gpus, "variables": variables})
            self.last_host[task] = number
            self._starts[task] += 1
        for number in {number for number, _ in chosen.values()}:
            self._send(number)

    def _rooms(self) -> dict[int, placement.Room]:
        rooms = {
            number: placement.Room(host.report["capacity"], host.slots)
            for number, host in enumerate(self.hosts)
            if host.report and host.quiet_s < _SILENT_AFTER_S and not host.report["stopping"]
        }
        for task, placed in self._placed.items():
            if placed.host in rooms:
                rooms[placed.host].roles.append(self.supervisor.job.tasks[task])
        return rooms
