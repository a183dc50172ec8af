"""The entry point of a local job's supervisor.

It runs under a keeper, which holds the job's lock and port, and starts another supervisor if this one is
killed. The new one reads the ledger, and the agents dial it as if nothing had happened.
"""

from __future__ import annotations

import os
import signal
import socket
import sys

from tfrun.backends.local.agents import LocalAgents, sweep
from tfrun.backends.local.document import LocalDocument
from tfrun.runtime.keeper import keep
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record.documents import JOB_FILE, LEDGER_FILE, read_document
from tfrun.runtime.record.job_document import read_job
from tfrun.runtime.record.recorder import FolderRecorder, Recorders
from tfrun.runtime.supervisor.turns import Queue


def main() -> None:
    folder, listener_fd = sys.argv[2], int(sys.argv[3])
    document: LocalDocument = read_job(os.path.join(folder, JOB_FILE))
    if keep(lambda: _supervise(folder, document, socket.socket(fileno=listener_fd))):
        os._exit(0)
    sweep(folder)


def _supervise(folder: str, document: LocalDocument, listener: socket.socket) -> None:
    loop, agents = Loop(), LocalAgents(folder, document)
    # The loop calls it only once it runs, so one that comes during the imports is not lost.
    loop.on_signal(signal.SIGTERM, lambda: supervisor.cancel())
    trial, queue = document["spec"].get("trial"), None
    if trial:
        home = os.path.dirname(os.path.dirname(folder))
        queue = Queue(os.path.join(home, "turns", trial["lane"]), document["created_at"])
    elif not os.path.exists(os.path.join(folder, LEDGER_FILE)):
        agents.start_early()

    from tfrun.runtime.supervisor.supervisor import Supervisor

    # A store is there to be shared, so the umask decides who may read it.
    stored = [FolderRecorder(document["store"], 0o666)] if document["store"] else []
    recorder = Recorders(*stored, FolderRecorder(folder))
    supervisor = Supervisor(document, loop, agents, recorder, lambda name: read_document(os.path.join(folder, name)))
    supervisor.is_my_turn = queue.is_my_turn if queue else None
    supervisor.run(listener)
    if queue:
        queue.leave()
