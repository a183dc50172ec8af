"""The entry point of a host's daemon."""

from __future__ import annotations

import os

from tfrun.backends.remote.host import daemon, layout
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job


def main(number: str, address: str, supervisor_host: str, supervisor_port: str) -> int:
    supervisor, folder = (supervisor_host, int(supervisor_port)), layout.daemon_dir(int(number))
    job: layout.RemoteDocument = read_job(JOB_FILE)
    held = os.path.join(layout.hold_dir(job["hold"]["key"]), folder) if job["hold"] else ""
    return daemon.serve(job, daemon.Host(int(number), address, address, supervisor, folder, True, held))
