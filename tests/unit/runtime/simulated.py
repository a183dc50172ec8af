"""A real Supervisor and real Agents on a simulated clock, with fake task processes and links that a test can cut.

Each has its own loop, as it would have its own process, so it can be killed or can exit alone.
"""

import json
import os
import socket
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from tfrun.core.job import SCRIPT, JobSpec, Program, RoleSpec
from tfrun.core.log import LogReader
from tfrun.core.policy import default_policy
from tfrun.core.serialization import to_plain
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.runtime.agent.agent import Agent
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.agent.site import Site
from tfrun.runtime.agent.task_process import TaskProcess
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record.documents import LEDGER_FILE
from tfrun.runtime.supervisor.platform import Platform
from tfrun.runtime.supervisor.supervisor import Supervisor

CUT_OFF_S = 30.0
_EPOCH = 1_700_000_000.0
_SECRET = "secret"
_MOST_TURNS = 20_000


class SimulatedLoop(Loop):
    """`run` makes one turn and never waits. The Simulation advances the clock once every loop is idle."""

    def __init__(self, simulation):
        super().__init__()
        self.monotonic, self.time = lambda: simulation.now, lambda: _EPOCH + simulation.now
        self.alive, self.idle_s = True, 0.0

    def in_thread(self, work, done):
        try:
            work()
        except Exception as error:
            self.post(partial(done, error))
        else:
            self.post(partial(done, None))

    def stop(self):
        self.alive = False

    def close(self):
        self._selector.close()
        os.close(self._wake_read)
        os.close(self._wake_write)

    def _select(self, timeout_s):
        super().stop()
        ready = super()._select(0)
        self.idle_s = 0.0 if ready else timeout_s
        return ready


class FakeProcess(TaskProcess):
    """A task that ignores SIGTERM, and so runs until its grace period is over."""

    def __init__(self, started, loop, attempt, on_change):
        super().__init__(loop, attempt, on_change)
        self.attempt, self.started_at, self.ended_at = attempt, None, None
        self._started = started

    def start(self, argv, env, outbox, *_):
        self._outbox, self.started_at = outbox, self._loop.monotonic()
        self._started.append(self)
        self._update({"running": True})

    def stop(self, grace_s, reason=None):
        if not self.running:
            return
        if "at" not in self.facts:
            self._update({**(reason or {"stopped_by_us": True}), "at": self._loop.time()})
        self._loop.later(grace_s, self.kill)

    def kill(self):
        if self.running:
            self.ended_at = self._loop.monotonic()
            self._update({"running": False, "exit_code": 137})

    def exit(self, code):
        self.ended_at = self._loop.monotonic()
        self._update({"running": False, "exit_code": code, "own_exit": True, "at": self._loop.time()})

    def print(self, line):
        labels = {"time": self._loop.time(), "attempt": self.attempt, "stream": "stdout"}
        self._outbox.add({"type": "lines", **labels, "text": f"{line}\n"})


class Link:
    """Relays one agent's connection to the supervisor, a message at a time."""

    def __init__(self, simulation):
        # The types of message that are lost on the way, in either direction.
        self.loses = set()
        self.delivered, self.connections = [], 0
        self._simulation, self._is_up = simulation, True
        # For each of the relay's two sockets, what has been read of an unfinished message.
        self._ends = {}

    def connect(self):
        if not self._is_up:
            raise OSError("the network is unreachable")
        self.reset()
        far = self._simulation.closing(socket.socket(socket.AF_UNIX))
        far.connect(self._simulation.address)
        agents, near = map(self._simulation.closing, socket.socketpair())
        self._ends = {near: b"", far: b""}
        self.connections += 1
        return agents

    def cut(self):
        """Deliver nothing more, and tell neither side."""
        self._is_up = False

    def restore(self):
        """Allow new connections. The old one is lost, with whatever was sent on it since the cut."""
        self.reset()
        self._is_up = True

    def reset(self):
        """Close the connection, which both sides see."""
        for end in self._ends:
            end.close()
        self._ends = {}

    def relay(self):
        """Return whether anything happened."""
        for source, target in zip(self._ends, reversed(self._ends), strict=True) if self._is_up else ():
            try:
                data = source.recv(2**16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            *lines, self._ends[source] = (self._ends[source] + data).split(b"\n")
            for line in lines:
                self._deliver(line, target)
            if not data:
                self.reset()
            return True
        return False

    def _deliver(self, line, target):
        message = json.loads(line)
        if message["type"] not in self.loses:
            with suppress(ConnectionError):
                target.sendall(line + b"\n")
                self.delivered.append(message)


class SimulatedAgent:
    def __init__(self, simulation, task):
        self.link, self.processes = Link(simulation), []
        self._loop = simulation.new_loop()
        site = Site(task, Credentials(_SECRET), (LOOPBACK, 0), simulation.folder, "python")
        site.connect, site.cut_off_s, site.orphaned_s = self.link.connect, CUT_OFF_S, 600.0
        site.kill_settle_s = simulation.kill_settle_s
        if store := simulation.stores.get(task):
            site.prepares = site.saves = True
            site.save, site.rescue = store.save, store.rescue
        self.preempt = Agent(site, self._loop, partial(FakeProcess, self.processes)).preempt

    @property
    def running(self):
        """The attempts that it is running: one, or none."""
        return [process.attempt for process in self.processes if process.running]

    @property
    def has_exited(self):
        return not self._loop.alive

    @property
    def orders(self):
        return [message["action"] for message in self.messages("order")]

    def messages(self, kind):
        return [message for message in self.link.delivered if message["type"] == kind]

    def kill(self):
        """As a SIGKILL of its container."""
        self._loop.stop()
        self.link.reset()
        for process in self.processes:
            process.kill()


class MemoryRecorder:
    def __init__(self):
        self.log = []

    def save_ledger(self, ledger):
        return True

    def save_status(self, status):
        pass

    def append(self, entry):
        self.log.append(entry)


class PassivePlatform(Platform):
    """Starts and kills nothing, so only the protocol keeps a task from running twice."""

    def __init__(self):
        self.removed = []

    def remove(self, task):
        self.removed.append(task)


class Simulation(ExitStack):
    """A job of two workers. Leaving the context closes its sockets."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.address, self.now = folder, "", 0.0
        self.kill_settle_s = Site.kill_settle_s
        # By task, what its agent saves and rescues outputs with, if it has any.
        self.stores = {}
        self._loops, self._agents = [], []

    def closing(self, resource):
        self.callback(resource.close)
        return resource

    def new_loop(self):
        self._loops.append(self.closing(SimulatedLoop(self)))
        return self._loops[-1]

    def start(self, record_id=""):
        """Start a supervisor and both agents, and return the agents once their tasks run."""
        self.start_supervisor(record_id)
        agents = self.start_agent("worker-0"), self.start_agent("worker-1")
        self.run_for(1)
        assert [agent.running for agent in agents] == [[1], [1]]
        return agents

    def start_supervisor(self, record_id="", roles=None, ledger=None, **policy):
        """Its record is empty, but for the `ledger` of an earlier one."""
        counts = roles or {"worker": 2}
        specs = tuple(RoleSpec(role, count, Program(SCRIPT, "train.py")) for role, count in counts.items())
        job = JobSpec("train", specs, replace(default_policy(TENSORFLOW, counts), **policy))
        document = {"spec": to_plain(job), "secret": _SECRET, "created_at": _EPOCH, "cut_off_s": CUT_OFF_S}
        document.update(attachable=False, backend="simulated", outputs="outputs")
        self.address = os.path.join(self.folder, f"{len(self._loops)}.sock")
        self._listener = self.closing(socket.socket(socket.AF_UNIX))
        self._listener.bind(self.address)
        self._listener.listen()
        self.platform, self._recorder = PassivePlatform(), MemoryRecorder()
        loop, earlier = self.new_loop(), {LEDGER_FILE: ledger and to_plain(ledger)}
        self.supervisor = Supervisor(document, loop, self.platform, self._recorder, earlier.get, record_id)
        self.supervisor.start(self._listener)

    def kill_supervisor(self):
        self.supervisor.loop.stop()
        self._listener.close()
        for agent in self._agents:
            agent.link.reset()

    def start_agent(self, task):
        self._agents.append(SimulatedAgent(self, task))
        return self._agents[-1]

    def lines(self, task):
        """A task's lines in the present supervisor's log, as a reader shows them, with any gaps named."""
        reader = LogReader()
        entries = [entry for data in self._recorder.log for entry in reader.entries(data)]
        return [text for entry in entries if entry.task == task for text in entry.texts]

    def run_for(self, seconds):
        until = self.now + seconds
        for _ in range(_MOST_TURNS):
            loops = [loop for loop in self._loops if loop.alive]
            for loop in loops:
                loop.run()
            relayed = [agent.link.relay() for agent in self._agents]
            idle_s = 0.0 if any(relayed) else min(loop.idle_s for loop in loops)
            if idle_s and self.now >= until:
                return
            self.now = min(self.now + idle_s, until)
        raise AssertionError(f"the loops are spinning at {self.now} s")
