"""The real supervisor and wire, with stand-ins for the agents. They dial, start, run, lose one, and restart."""

from __future__ import annotations

import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks.measuring import PROGRAMS, TIMEOUT_S, BenchError, Samples, cpu_s, in_turn, peak_mib, workspace
from tfrun.backends.certificates import new_certificate
from tfrun.runtime.agent.site import HEARTBEAT_S
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import Connection, Handshake, Message

SIZES = (1000, 10_000)
# The larger takes well over a minute, nearly all of it in the stand-ins' handshakes.
_LARGEST_EVERY = 3
_RUNNING_S, _DIALLING_AT_ONCE = 2.0, 500


def supervisor_scale(samples: Samples, runs: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    for turn, tasks in in_turn(SIZES, runs):
        if tasks == SIZES[-1] and turn % _LARGEST_EVERY:
            continue
        with workspace():
            for name, value in measure(tasks).items():
                samples.add(f"{tasks} agents: {name}", value)


def measure(tasks: int) -> dict[str, float]:
    credentials = Credentials(os.urandom(16).hex(), new_certificate())
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        command = [sys.executable, str(PROGRAMS / "supervisor.py"), str(tasks), str(listener.fileno())]
        supervisor = subprocess.Popen(
            [*command, *map(str, credentials)], pass_fds=[listener.fileno()], stdout=subprocess.PIPE
        )
        address = listener.getsockname()
    if not (supervisor.stdout and supervisor.stdout.readline()):
        raise BenchError("the supervisor did not start.")
    # Starting Python costs the same for any job, and would flatter the larger one.
    before_s, loop = cpu_s(supervisor.pid), Loop()
    agents: list[_StandIn] = []
    try:
        # One process cannot make all the handshakes in the time that each is given.
        while len(agents) < tasks:
            new = [_StandIn(loop, address, credentials, len(agents) + each) for each in range(_DIALLING_AT_ONCE)]
            agents.extend(new)
            _run_until(loop, partial(_have_orders, new))
        _run_until(loop, lambda: all(agent.state["attempt"] == 1 for agent in agents))
        loop.later(_RUNNING_S, loop.stop)
        loop.run()
        died_at = time.monotonic()
        agents[-1].tell(running=False, exit_code=137, at=time.time())
        _run_until(loop, lambda: all(agent.state["attempt"] == 2 for agent in agents))
        return {
            "cpu a task": (cpu_s(supervisor.pid) - before_s) / tasks,
            "told": max(agent.first_heard[2] for agent in agents) - died_at,
            "running again": max(agent.started_at for agent in agents) - died_at,
            "memory": peak_mib(supervisor.pid),
        }
    finally:
        supervisor.kill()
        for agent in agents:
            agent.leave()


def _have_orders(agents: list[_StandIn]) -> bool:
    return all(agent.first_heard for agent in agents)


def _run_until(loop: Loop, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not done():
        if time.monotonic() > deadline:
            raise BenchError(f"the supervisor did not start its tasks in {TIMEOUT_S:.0f} s.")
        loop.later(0.05, loop.stop)
        loop.run()


class _StandIn:
    """Says what an agent says, and obeys at once."""

    def __init__(self, loop: Loop, address: tuple[str, int], credentials: Credentials, index: int) -> None:
        self.state: Message = {"attempt": 0, "running": False, "prepared": "", "reason": "", "versions": None}
        # When the first order of each attempt came.
        self.first_heard: dict[int, float] = {}
        self.started_at = 0.0
        self._loop, self._index, self._is_leaving = loop, index, False
        sock = socket.create_connection(address)
        handshake = Handshake(credentials, serving=False)
        self._connection = Connection(loop, sock, handshake, self._hello, self._receive, self._closed)

    def tell(self, **facts: object) -> None:
        self.state.update(facts)
        self._connection.send({"type": "state", "state": self.state})

    def leave(self) -> None:
        self._is_leaving = True
        self._connection.close()

    def _hello(self, connection: Connection) -> None:
        address = f"10.1.{self._index // 250}.{self._index % 250 + 1}:2222"
        who = {"task": f"worker-{self._index}", "placement": os.urandom(8).hex(), "address": address}
        connection.send(
            {"type": "hello", "now": time.time(), "state": self.state, "ledger": None, "previous": None, **who}
        )

    def _receive(self, connection: Connection, message: Message) -> None:
        if message["type"] == "welcome":
            use = {"cpu_cores": 1.0, "memory_bytes": 2**30}
            heartbeat = {"type": "heartbeat", "idle_s": 0.0, "use": use, "breakpoint": ""}
            self._loop.every(
                HEARTBEAT_S * message["assignment"]["heartbeat_every"], partial(connection.send, heartbeat)
            )
        elif message["type"] == "ledger":
            connection.send({"type": "kept", "sequence": message["ledger"]["sequence"]})
        elif message["type"] == "order":
            self._obey(message)

    def _obey(self, order: Message) -> None:
        self.first_heard.setdefault(order["attempt"], time.monotonic())
        if self.state["running"] and order["attempt"] > self.state["attempt"]:
            self.tell(running=False, exit_code=137, stopped_by_us=True, at=time.time())
        if order["action"] == "prepare":
            self.tell(prepared=order["token"])
        elif order["action"] == "run" and order["attempt"] > self.state["attempt"]:
            self.started_at = time.monotonic()
            self.tell(attempt=order["attempt"], running=True, pid=1, exit_code=None, stopped_by_us=False)

    def _closed(self, _: Connection) -> None:
        if not self._is_leaving:
            raise BenchError(f"the connection of worker-{self._index} was dropped, or not taken up in time.")
