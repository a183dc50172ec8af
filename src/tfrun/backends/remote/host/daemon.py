"""A host's daemon: it starts and kills agents as the supervisor orders, clears up after them, and serves `exec`."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from typing import Any, Callable, NamedTuple

from tfrun.backends.remote.host import capacity, layout
from tfrun.backends.remote.host.messages import AgentOrder, HostOrder, HostReport, Notice
from tfrun.runtime import files, processes, tracking
from tfrun.runtime.agent.site import CUT_OFF_S, HEARTBEAT_S, Site
from tfrun.runtime.agent.uplink import Uplink
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.keeper import keep
from tfrun.runtime.net import threaded_server
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import Call

_DYING_S = 30.0
_QUIET_LINK_S = 10.0
_MEASURE_EVERY_S = 10.0


class Host(NamedTuple):
    """What a backend tells a daemon."""

    number: int
    # The address of its tasks, that of its own port, and the supervisor's.
    address: str
    bind_address: str
    supervisor: tuple[str, int]
    # For the agents' work folders, and whether one is left there if it may hold the only copy of some outputs.
    folder: str
    keeps_unsaved: bool
    # Where the work folders of a held job are. A fork server needs each job's to have the same path.
    held_folder: str
    # Blocks. The argument says whether the job wants GPUs.
    measure: Callable[[bool], capacity.Capacity] = capacity.measure
    # Called with the GPUs of each agent that is started.
    reserve: Callable[[list[str]], None] = lambda gpus: None


class _Agent(NamedTuple):
    order: AgentOrder
    work_dir: str
    process: subprocess.Popen[bytes]
    claims: contextlib.ExitStack


def serve(job: layout.RemoteDocument, host: Host) -> int:
    """Block until the job has ended, or its supervisor has been away too long. The agents die with a killed daemon."""
    os.makedirs(host.folder, 0o700, exist_ok=True)

    def clear_all() -> None:
        for work_dir in glob.glob(f"{glob.escape(host.folder)}/*/"):
            _clear(host, work_dir)

    return int(not keep(lambda: _Daemon(job, host).run(), clear_all))


def _clear(host: Host, work_dir: str) -> None:
    tracking.kill_recorded(work_dir, "", _DYING_S)
    work_dir = work_dir.rstrip("/")
    if os.path.islink(work_dir):
        held = os.path.realpath(work_dir)
        os.unlink(work_dir)
        with suppress(OSError):
            os.rename(held, work_dir)
        shutil.rmtree(held, ignore_errors=True)
    if not (host.keeps_unsaved and os.path.exists(os.path.join(work_dir, layout.UNSAVED_FILE))):
        shutil.rmtree(work_dir, ignore_errors=True)


class _Daemon:
    def __init__(self, job: layout.RemoteDocument, host: Host) -> None:
        self._host, self._loop, self._instance = host, Loop(), os.urandom(4).hex()
        self._loop.on_signal(signal.SIGTERM, self._told_to_stop)
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        self._wants_gpus = any(role["gpus"] for role in job["spec"]["roles"])
        self._capacity = host.measure(self._wants_gpus)
        self._agents: dict[str, _Agent] = {}
        # The tokens of the agents that were started, of those that were given notice, and of those being cleared.
        self._started: set[str] = set()
        self._noticed: set[str] = set()
        self._clearing: set[str] = set()
        self._order: HostOrder = {"type": "order", "agents": {}, "notice": None, "leave": False}
        self._is_stopping = False
        # Longer than its agents wait, so that they can stop their tasks first.
        self._orphaned_s, self._heard_at = 2 * max(CUT_OFF_S, 2 * job["cut_off_s"]), self._loop.monotonic()
        site = Site("", Credentials.of(job), host.supervisor, host.folder, sys.executable)
        self._listener = threaded_server.listen(host.bind_address)
        threaded_server.serve(self._listener, site.credentials, self._execute)
        self._uplink = Uplink(self._loop, site, self._report, self._receive, lambda: None)

    def run(self) -> None:
        self._loop.every(HEARTBEAT_S, self._heartbeat)
        if self._wants_gpus:
            self._loop.every(_MEASURE_EVERY_S, lambda: self._loop.in_thread(self._measure, lambda error: None))
        self._loop.run()
        # What `exec` has started is under this process.
        for process in processes.descendants():
            processes.send_signal(process.pid, signal.SIGKILL)

    def _measure(self) -> None:
        self._capacity = self._host.measure(self._wants_gpus)

    def _heartbeat(self) -> None:
        self._uplink.drop_if_quiet_for(_QUIET_LINK_S)
        if self._loop.monotonic() - self._heard_at > self._orphaned_s:
            self._order = {**self._order, "agents": {}, "leave": True}
            self._reconcile()
        self._report()

    def _receive(self, order: Any) -> None:
        self._heard_at = self._loop.monotonic()
        if order != self._order or self._agents.keys() - order["agents"].keys():
            self._order = order
            self._reconcile()
            self._report()

    def _report(self) -> None:
        running = {task: agent.order for task, agent in self._agents.items()}
        tokens = (order["token"] for task, order in self._order["agents"].items() if running.get(task) != order)
        has_left = not running and (self._order["leave"] or self._is_stopping)
        report: HostReport = {
            "type": layout.HOST_REQUEST,
            "number": self._host.number,
            "instance": self._instance,
            "address": self._host.address,
            "exec_port": self._listener.getsockname()[1],
            "capacity": self._capacity,
            "running": running,
            "ended": [token for token in tokens if not self._may_start(token)],
            "stopping": self._is_stopping,
            "left": has_left,
        }
        self._uplink.send(report)  # type: ignore[arg-type]
        if has_left:
            self._loop.stop()

    def _may_start(self, token: str) -> bool:
        is_open = not (self._is_stopping or self._order["notice"])
        return is_open and token.startswith(self._instance) and token not in self._started

    def _reconcile(self) -> None:
        wanted, notice = self._order["agents"], self._order["notice"]
        for task, agent in self._agents.items():
            if wanted.get(task) != agent.order:
                agent.process.kill()
            elif notice:
                self._give_notice(agent, notice)
        for task, order in wanted.items():
            if task not in self._agents and self._may_start(order["token"]):
                self._started.add(order["token"])
                try:
                    self._agents[task] = self._start(task, order)
                except OSError as error:
                    complain(f"the agent of {task} could not be started: {error}")
                    self._measure()

    def _start(self, task: str, order: AgentOrder) -> _Agent:
        host = self._host
        # A new one each time: what an earlier agent left here may be older than the job's stored outputs.
        work_dir = os.path.join(os.path.abspath(host.folder), f"{task}.{order['token']}")
        with contextlib.ExitStack() as claims:
            for gpu in order["gpus"]:
                claims.enter_context(capacity.claim(gpu))
            host.reserve(list(order["gpus"]))
            held_folder = self._make_work_dir(work_dir, task)
            arguments = [
                task,
                order["token"],
                os.path.realpath(work_dir),
                held_folder,
                host.address,
                order["port"],
                *host.supervisor,
            ]
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", sys.path[0], "remote.host.agent", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **order["variables"]},
                start_new_session=True,
            )
            tracking.record_agent(work_dir, task, process.pid)
            return _Agent(order, work_dir, process, claims.pop_all())

    def _make_work_dir(self, work_dir: str, task: str) -> str:
        """Create the work folder, inside the hold's folder if that is free. Return the latter if it was used."""
        if held := self._host.held_folder:
            with suppress(OSError):
                os.makedirs(held, 0o700, exist_ok=True)
                os.mkdir(os.path.join(held, task), 0o700)
                os.symlink(os.path.join(held, task), work_dir)
                return held
        os.mkdir(work_dir, 0o700)
        return ""

    def _give_notice(self, agent: _Agent, notice: Notice) -> None:
        if agent.order["token"] not in self._noticed | self._clearing:
            self._noticed.add(agent.order["token"])
            with suppress(OSError), files.replacing(os.path.join(agent.work_dir, layout.NOTICE_FILE)) as file:
                file.write(json.dumps(notice).encode())
            agent.process.terminate()

    def _told_to_stop(self) -> None:
        self._is_stopping = True
        self._report()
        for agent in self._agents.values():
            agent.process.terminate()

    def _reap(self) -> None:
        for task, agent in self._agents.items():
            if agent.order["token"] not in self._clearing and agent.process.poll() is not None:
                self._clearing.add(agent.order["token"])
                self._loop.in_thread(partial(self._clear, agent), partial(self._cleared, task))

    def _clear(self, agent: _Agent) -> None:
        with agent.claims:
            _clear(self._host, agent.work_dir)
        if not self._order["leave"]:
            self._measure()

    def _cleared(self, task: str, error: Exception | None) -> None:
        del self._agents[task]
        self._reconcile()
        self._report()

    def _execute(self, caller: Call) -> None:
        from tfrun.runtime.agent.executing import run_beside_task

        request = caller.receive()
        if agent := self._agents.get(request["task"]):
            run_beside_task(caller, request["command"], agent.work_dir)
