"""The entry point of a process that tells the supervisor why a host's daemon did not start."""

from __future__ import annotations

from pathlib import Path

from tfrun.backends.remote.host import layout
from tfrun.backends.ssh.host.asking import ask_supervisor
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job


def main(number: str, address: str, supervisor_host: str, supervisor_port: str) -> int:
    said = Path(layout.OWN_LOG).read_text(errors="replace")[-4096:].strip().splitlines()[-10:]
    request = {"type": layout.NO_DAEMON_REQUEST, "number": int(number), "said": said}
    ask_supervisor(read_job(JOB_FILE), (supervisor_host, int(supervisor_port)), request)
    return 1
