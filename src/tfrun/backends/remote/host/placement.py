"""Which host a task goes to, and which GPUs it gets there."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Iterable, Mapping

from tfrun.core.cluster import TENSORBOARD
from tfrun.core.job import RoleSpec
from tfrun.core.units import format_bytes, plural

if TYPE_CHECKING:
    from tfrun.backends.remote.host.capacity import Capacity, Gpus


@dataclass
class Room:
    """A host, and what the job has put on it."""

    capacity: Capacity
    # How many tasks the scheduler has made room for.
    slots: float = math.inf
    roles: list[RoleSpec] = field(default_factory=list)

    @property
    def load(self) -> int:
        return sum(role.name != TENSORBOARD for role in self.roles)

    def lack(self, role: RoleSpec, taken: set[str]) -> str:
        """Why a task of this role does not fit, or "" if it does. `taken` are the GPUs that the job already has."""
        cores, memory = self.capacity["cores"], self.capacity["memory_bytes"]
        cores_used = sum(each.cpus or 0 for each in self.roles)
        memory_used = sum(each.memory_bytes or 0 for each in self.roles)
        if (free := len(self.capacity["gpus"].keys() - taken)) < (role.gpus or 0):
            return f"has {plural(free, 'GPU')} free"
        if cores is not None and cores_used + (role.cpus or 0) > cores:
            return f"has {plural(cores - cores_used, 'core')} left"
        if memory is not None and memory_used + (role.memory_bytes or 0) > memory:
            return f"has {format_bytes(memory - memory_used)} of memory left"
        return "is full" if role.name != TENSORBOARD and self.load >= self.slots else ""


def in_order(tasks: Mapping[str, RoleSpec]) -> Iterable[str]:
    """Those that are hardest to fit go first."""
    return sorted(tasks, key=lambda task: -(tasks[task].gpus or 0))


def place(role: RoleSpec, rooms: Mapping[int, Room], taken: set[str], liked: int = -1) -> tuple[int, Gpus] | None:
    """Put a task on the `liked` host or else on the one with the fewest, and update `rooms` and `taken`."""
    fitting = [number for number, room in rooms.items() if not room.lack(role, taken)]
    if not fitting:
        return None
    number = min(fitting, key=lambda each: (each != liked, rooms[each].load))
    free = [pair for pair in rooms[number].capacity["gpus"].items() if pair[0] not in taken]
    gpus = dict(free[: role.gpus or 0])
    rooms[number].roles.append(role)
    taken.update(gpus)
    return number, gpus
