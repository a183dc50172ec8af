"""The entry point of the supervisor, on the first host. Its listener comes as its stdin."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.hosts import Host
from tfrun.backends.remote.host.supervising import supervise
from tfrun.backends.ssh.host.shared_hosts import SharedHosts
from tfrun.core import causes
from tfrun.runtime import tracking
from tfrun.runtime.keeper import keep
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job
from tfrun.runtime.supervisor.turns import Queue


def _start_daemon(address: str, port: int) -> None:
    """This host's is started from here, so that `--setup` runs only once on it."""
    command = [sys.executable, "-I", "-S", sys.path[0], "ssh.host.daemon", "0", address, address, str(port)]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    tracking.Record(layout.daemon_dir(0)).write([process.pid])


def main() -> int:
    job: layout.RemoteDocument = read_job(JOB_FILE)
    listener = socket.socket(fileno=0)
    _start_daemon(*listener.getsockname())

    def work() -> None:
        loop, hosts = Loop(), SharedHosts(job, [Host(name) for name in job["hosts"]])
        reason = f"its supervisor on {job['hosts'][0]} was told to stop (SIGTERM), as at a shutdown"
        loop.on_signal(signal.SIGTERM, lambda: hosts.supervisor.give_up(causes.LOST, reason))
        trial, root = job["spec"].get("trial"), os.path.dirname(os.path.dirname(os.getcwd()))
        queue = Queue(os.path.join(root, f"turns-{trial['lane']}"), job["created_at"]) if trial else None
        supervise(job, loop, hosts, listener, listener.getsockname()[0], queue)
        if queue:
            queue.leave()

    return int(not keep(work))
