"""The entry point of a node's daemon, which `srun` starts."""

from __future__ import annotations

import os
import shutil
import tempfile

from tfrun.backends.remote.host import daemon, layout
from tfrun.backends.remote.host.capacity import Capacity
from tfrun.backends.slurm.host.nodes import own_address
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job


def _allocated(with_gpus: bool) -> Capacity:
    devices = filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if with_gpus else ())
    node = f"{os.environ['SLURM_JOB_ID']}-{os.environ['SLURM_NODEID']}"
    return {"cores": None, "memory_bytes": None, "gpus": {f"{node}-{each}": each for each in devices}, "busy_gpus": 0}


def main(supervisor_host: str, supervisor_port: str) -> int:
    job: layout.RemoteDocument = read_job(JOB_FILE)
    address = LOOPBACK if supervisor_host == LOOPBACK else own_address(supervisor_host, job["interface"])
    # On the node's own disk, since a shared one may have neither locks nor sockets.
    folder = tempfile.mkdtemp(prefix=f"tfrun-{job['run_id']}-")
    number, supervisor = int(os.environ["SLURM_NODEID"]), (supervisor_host, int(supervisor_port))
    try:
        return daemon.serve(job, daemon.Host(number, address, "", supervisor, folder, False, _allocated))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
