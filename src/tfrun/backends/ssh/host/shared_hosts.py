"""The supervisor's Platform on hosts that have no scheduler."""

from __future__ import annotations

from tfrun.backends.remote.host import layout, placement
from tfrun.backends.remote.host.hosts import Host, Hosts
from tfrun.core import causes
from tfrun.core.units import name_some
from tfrun.runtime.net.wire import Message
from tfrun.runtime.supervisor.inspector import Reply
from tfrun.runtime.supervisor.supervisor import Supervisor

_OWN = "tfrun: "


class SharedHosts(Hosts):
    def attach(self, supervisor: Supervisor) -> None:
        super().attach(supervisor)
        supervisor.requests[layout.NO_DAEMON_REQUEST] = self._has_no_daemon

    def variables(self, task: str, room: placement.Room) -> dict[str, str]:
        # No scheduler hides the other GPUs from a task. The order is that in which nvidia-smi counts.
        return {**super().variables(task, room), "CUDA_VISIBLE_DEVICES": "", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def tick(self) -> None:
        super().tick()
        unheard = [host.name for host in self.hosts if not (host.report or self.is_lost(host))]
        if unheard and self.supervisor.ledger.started_at is None:
            # The first host's setup came before this supervisor.
            in_setup = [name for name in unheard if self.job["setup"] and name != self.hosts[0].name]
            what = "--setup has not ended" if in_setup else "tfrun has not started"
            reason = f"{what} on {name_some(in_setup or unheard)}"
            for task, slot in self.supervisor.slots.items():
                if not slot.taken:
                    self.has_no_room(task, reason)

    def is_lost(self, host: Host) -> bool:
        # A setup may take longer than --lost-timeout.
        is_in_setup = self.job["setup"] and not host.report and self.supervisor.ledger.started_at is None
        return not is_in_setup and super().is_lost(host)

    def _has_no_daemon(self, request: Message, reply: Reply) -> None:
        host, said = self.hosts[request["number"]].name, request["said"]
        # tfrun's own lines name their host. In a shared home, those of another host may follow them.
        own = [line[len(_OWN) :] for line in said if line.startswith(_OWN)]
        if printed := [line for line in said if not line.startswith(_OWN)]:
            self.supervisor.warn("\n  ".join([f"{host} printed:", *printed]))
        cause = own[-1] if own else f"the login shell on {host} ended before it had run tfrun"
        self.supervisor.give_up(causes.START_FAILED, f"it could not start: {cause}")
        reply({"type": "done"})
