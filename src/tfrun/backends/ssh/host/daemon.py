"""The entry point of a host's daemon."""

from __future__ import annotations

from tfrun.backends.remote.host import daemon, layout
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job


def main(number: str, address: str, supervisor_host: str, supervisor_port: str) -> int:
    supervisor, folder = (supervisor_host, int(supervisor_port)), layout.daemon_dir(int(number))
    host = daemon.Host(int(number), address, address, supervisor, folder, keeps_unsaved=True)
    return daemon.serve(read_job(JOB_FILE), host)
