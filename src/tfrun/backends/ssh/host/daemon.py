"""The entry point of a host's daemon."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial

from tfrun.backends.remote.host import capacity, daemon, layout
from tfrun.backends.ssh.host.asking import ask_supervisor
from tfrun.runtime.holding import HOLD_FILE
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job


def _reserve(key: str, gpus: list[str]) -> None:
    if gpus:
        arguments = ["ssh.host.reservation", os.path.join(layout.hold_dir(key), HOLD_FILE), key, *gpus]
        null = subprocess.DEVNULL
        command = [sys.executable, "-I", "-S", sys.path[0], *arguments]
        subprocess.call(command, stdin=null, stdout=null, stderr=null, start_new_session=True)


def main(number: str, address: str, supervisor_host: str, supervisor_port: str) -> int:
    supervisor, folder = (supervisor_host, int(supervisor_port)), layout.daemon_dir(int(number))
    job: layout.RemoteDocument = read_job(JOB_FILE)
    # A daemon soon gives up on a supervisor that is silent, as one is during its own setup.
    if job["setup"] and not ask_supervisor(job, supervisor, {"type": layout.LOCATE_REQUEST, "task": ""}):
        return 1
    host = daemon.Host(int(number), address, address, supervisor, folder, True, "")
    if job["hold"]:
        key = job["hold"]["key"]
        held, measure = os.path.join(layout.hold_dir(key), folder), partial(capacity.measure, hold_key=key)
        host = host._replace(held_folder=held, measure=measure, reserve=partial(_reserve, key))
    return daemon.serve(job, host)
