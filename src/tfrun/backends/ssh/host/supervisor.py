"""The entry point of the supervisor, on the first host. Its listener comes as its stdin."""

from __future__ import annotations

import os
import signal
import socket

from tfrun.backends.remote.host import layout, placement
from tfrun.backends.remote.host.hosts import Host, Hosts
from tfrun.backends.remote.host.supervising import supervise
from tfrun.core import causes
from tfrun.runtime.keeper import keep
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job
from tfrun.runtime.supervisor.turns import Queue


class _SharedHosts(Hosts):
    def variables(self, task: str, room: placement.Room) -> dict[str, str]:
        # No scheduler hides the other GPUs from a task. The order is that in which nvidia-smi counts.
        return {**super().variables(task, room), "CUDA_VISIBLE_DEVICES": "", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def main() -> int:
    job: layout.RemoteDocument = read_job(JOB_FILE)
    listener = socket.socket(fileno=0)

    def work() -> None:
        loop, hosts = Loop(), _SharedHosts(job, [Host(name) for name in job["hosts"]])
        reason = f"its supervisor on {job['hosts'][0]} was told to stop (SIGTERM), as at a shutdown"
        loop.on_signal(signal.SIGTERM, lambda: hosts.supervisor.give_up(causes.LOST, reason))
        trial, root = job["spec"].get("trial"), os.path.dirname(os.path.dirname(os.getcwd()))
        queue = Queue(os.path.join(root, f"turns-{trial['lane']}"), job["created_at"]) if trial else None
        supervise(job, loop, hosts, listener, listener.getsockname()[0], queue)
        if queue:
            queue.leave()

    return int(not keep(work))
