"""What a host's daemon and the supervisor say to each other. Each message is a whole state, so any may be lost."""

from __future__ import annotations

from typing import TypedDict

from tfrun.backends.remote.host.capacity import Capacity, Gpus


class AgentOrder(TypedDict):
    # The id of one agent, which is started at most once. It begins with the `instance` of the daemon that is to do so.
    token: str
    port: int
    gpus: Gpus
    variables: dict[str, str]


class HostReport(TypedDict):
    type: str
    number: int
    # A random id of this daemon process.
    instance: str
    address: str
    exec_port: int
    capacity: Capacity
    # By task, until nothing that the agent started is left.
    running: dict[str, AgentOrder]
    # The tokens of the last order whose agents have ended, or will never start.
    ended: list[str]
    # It has had a SIGTERM, and takes no more agents.
    stopping: bool
    # It has cleared up, and is about to exit.
    left: bool


class Notice(TypedDict):
    """Agents are to stop as if they were preempted."""

    reason: str
    grace_s: float


class HostOrder(TypedDict):
    type: str
    # By task. Any other agent is killed.
    agents: dict[str, AgentOrder]
    notice: Notice | None
    leave: bool
