"""The inputs of one reconcile of one TFJob, and what is remembered until the next."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tfrun.kube import tfjobs
from tfrun.kube.client import Kube, Object
from tfrun.kube.observer import PodObserver
from tfrun.kube.waiting import Wait
from tfrun.operator.events import Events
from tfrun.operator.settings import Settings
from tfrun.operator.spec.blueprint import Blueprint

_USUAL_START_S = 15.0
# No role of a TFJob can have this name.
SUPERVISOR_ROLE = "tfrun.supervisor"
SUPERVISOR_TASK = f"{SUPERVISOR_ROLE}-0"


@dataclass
class Memory:
    """A job's state between reconciles. It only saves calls and adds detail to causes, so it is safe to lose."""

    blueprint: Blueprint | None = None
    # The generation and annotations that the blueprint was read from.
    read_from: object = None
    # The `read_from` that the PodGroup was last compared with.
    group_from: object = None
    # As in Record.
    accepted: str = ""
    # The name of the NetworkPolicy that was last sent.
    policy: str = ""
    # The last that was seen of pods that have gone, by name.
    departed: dict[str, Object] = field(default_factory=dict)
    # When each write was made that the caches may not show yet.
    sent: dict[tuple[str, ...], float] = field(default_factory=dict)
    # Why the server would not take a role's pods, or under "" what all of them need.
    refusals: dict[str, Wait] = field(default_factory=dict)
    retry_at: float = 0.0
    retries: int = 0
    observer: PodObserver = field(default_factory=lambda: PodObserver(_USUAL_START_S))
    # The uid of a supervisor's pod, its last line of status, and when it was asked.
    heard: tuple[str, str, float] = ("", "", 0.0)
    said: set[str] = field(default_factory=set)
    errors: int = 0


@dataclass
class Context:
    # In the job's namespace.
    kube: Kube
    settings: Settings
    events: Events
    memory: Memory
    tfjob: Object
    # By name.
    pods: dict[str, Object]
    services: dict[str, Object]
    group: Object | None
    now: float
    wake_at: float = math.inf

    @property
    def name(self) -> str:
        return str(self.tfjob["metadata"]["name"])

    def pod_name(self, task: str) -> str:
        return tfjobs.supervisor_name(self.name) if task == SUPERVISOR_TASK else f"{self.name}-{task}"

    def wake(self, at: float | None) -> None:
        if at is not None:
            self.wake_at = min(self.wake_at, at)

    def warn_once(self, reason: str, message: str) -> None:
        if message not in self.memory.said:
            self.memory.said.add(message)
            self.events.tell(self.tfjob, reason, message, warning=True)
