"""How each fault of the matrix is brought about. One that needs a task takes the scene's `victim`."""

from __future__ import annotations

import contextlib
import errno
import signal
import subprocess
import time

import psutil
import pytest

from tests.conformance.jobs import wait_until
from tests.faults.scene import Scene, kill_at_once
from tests.faults.witness import WORKERS
from tfrun.runtime import processes

# Past the 5 s after which an agent counts as silent.
_PAUSE_S = 6.0
# Past the supervisor's margin and a heartbeat.
_MARGIN_S = 9.0


def kill_process(scene: Scene) -> None:
    scene.process(scene.victim).kill()


def kill_agent(scene: Scene) -> None:
    scene.agent(scene.victim).kill()


def kill_supervisor(scene: Scene) -> None:
    scene.supervisor().kill()


def kill_daemon(scene: Scene) -> None:
    agent = scene.agent(scene.victim)
    agent.parent().kill()
    # The daemon's keeper kills its agents. A task that was cued before that would finish unharmed.
    if scene.case.stage != "starting":
        wait_until(lambda: processes.find(agent.pid) is None)


def kill_client(scene: Scene) -> None:
    if scene.case.stage == "starting":
        scene.agent(scene.victim)
    scene.client.kill()


def kill_operator(scene: Scene) -> None:
    scene.operator.kill()
    scene.start_operator()


def pause_process(scene: Scene) -> None:
    _stop(scene.process(scene.victim), 2)


def pause_agent(scene: Scene) -> None:
    _stop(scene.agent(scene.victim), _PAUSE_S)


def pause_supervisor(scene: Scene) -> None:
    _stop(scene.supervisor(), _PAUSE_S)


def pause_client(scene: Scene) -> None:
    scene.client.send_signal(signal.SIGSTOP)
    scene.until_the_end.callback(scene.client.send_signal, signal.SIGCONT)


def freeze_process(scene: Scene) -> None:
    scene.process(scene.victim).suspend()


def freeze_agent(scene: Scene) -> None:
    _stop(scene.agent(scene.victim), scene.lost_timeout_s + _MARGIN_S)


def freeze_supervisor(scene: Scene) -> None:
    _stop(scene.supervisor(), scene.lost_timeout_s + _MARGIN_S)


def freeze_operator(scene: Scene) -> None:
    leader = scene.operator.process
    leader.send_signal(signal.SIGSTOP)
    scene.start_operator().says(message="leading")
    leader.send_signal(signal.SIGCONT)
    assert wait_until(leader.poll, lambda code: code is not None) == 3, "an operator that lost its lease must exit"


def cut_off(scene: Scene) -> None:
    from tfrun.backends.kubernetes.pod.layout import SUPERVISOR_PORT

    # The pod's own network, held open in case its container goes meanwhile.
    with open(f"/proc/{scene.agent(scene.victim).pid}/ns/net") as network:
        inside = ["nsenter", f"--net=/proc/self/fd/{network.fileno()}", "iptables", "--wait"]
        rule = ["OUTPUT", "-p", "tcp", "--dport", str(SUPERVISOR_PORT), "-j", "DROP"]
        subprocess.run([*inside, "-A", *rule], check=True, pass_fds=[network.fileno()])
        time.sleep(scene.lost_timeout_s + _MARGIN_S)
        subprocess.run([*inside, "-D", *rule], check=True, pass_fds=[network.fileno()])


def lose_machine(scene: Scene) -> None:
    scene.lose_machine(scene.victim)


def lose_node(scene: Scene) -> None:
    scene.lose_node(scene.victim)


def evict(scene: Scene) -> None:
    scene.evict(scene.victim)
    # During a recovery it may have no process to save.
    if not scene.is_recovering:
        scene.await_event(scene.victim, "saving")


def evict_ten_times(scene: Scene) -> None:
    scene.witness.cue("leave", *WORKERS)
    for task in WORKERS * 5:
        starts = scene.witness.events(task).count("started")
        scene.evict(task)
        scene.once(lambda task=task, starts=starts: scene.witness.events(task).count("started") > starts)
        # Or the next eviction could become part of this restart.
        scene.once(lambda: all(map(scene.witness.process, WORKERS)) and scene.job.status().state == "Running")


def evict_supervisor(scene: Scene) -> None:
    scene.evict(None)


def restart_manager(scene: Scene) -> None:
    if scene.case.stage == "starting":
        scene.agent(scene.victim)
    scene.restart_manager()


def reply_409(scene: Scene) -> None:
    _spoil(scene, 409)


def reply_410(scene: Scene) -> None:
    _spoil(scene, 410)


def reply_429(scene: Scene) -> None:
    _spoil(scene, 429)


def reply_500(scene: Scene) -> None:
    _spoil(scene, 500)


def lose_reply(scene: Scene) -> None:
    from tests.faults.api_proxy import LOST

    _spoil(scene, LOST)


def fill_disk(scene: Scene) -> None:
    if scene.case.stage == "starting":
        scene.agent(scene.victim)
    filler = scene.home / "filler"
    with filler.open("wb", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC
    scene.until_the_end.callback(filler.unlink)


def reboot(scene: Scene) -> None:
    kill_at_once([psutil.Process(scene.client.pid), *scene.all_processes()])


def _stop(process: psutil.Process, seconds: float) -> None:
    process.suspend()
    try:
        time.sleep(seconds)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def _spoil(scene: Scene, status: int) -> None:
    scene.proxy.spoil(status)
    scene.has_struck = lambda: bool(scene.proxy.spoiled)
