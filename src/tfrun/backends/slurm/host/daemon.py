"""The entry point of a node's daemon, which `srun` starts."""

from __future__ import annotations

import os
import shutil
import signal
import time

from tfrun.backends.remote.host import daemon, layout
from tfrun.backends.remote.host.capacity import Capacity
from tfrun.backends.slurm.host import scratch
from tfrun.backends.slurm.host.layout import CONTAINER_FILE, HOLDER_VARIABLE
from tfrun.backends.slurm.host.nodes import own_address
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import JOB_FILE, read_document
from tfrun.runtime.record.job_document import read_job


def _allocated(with_gpus: bool) -> Capacity:
    devices = filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if with_gpus else ())
    node = f"{os.environ['SLURM_JOB_ID']}-{os.environ['SLURM_NODEID']}"
    return {"cores": None, "memory_bytes": None, "gpus": {f"{node}-{each}": each for each in devices}, "busy_gpus": 0}


def main(supervisor_host: str, supervisor_port: str) -> int:
    job: layout.RemoteDocument = read_job(JOB_FILE)
    address = LOOPBACK if supervisor_host == LOOPBACK else own_address(supervisor_host, job["interface"])
    scratch.clear_abandoned()
    folder = scratch.make(f"{job['run_id']}-{os.urandom(8).hex()}")
    number, supervisor = int(os.environ["SLURM_NODEID"]), (supervisor_host, int(supervisor_port))
    held = _held_folder()
    before = _sockets(held)
    hold_dir = layout.hold_dir(job["hold"]["key"]) if job["hold"] else ""
    code = daemon.serve(job, daemon.Host(number, address, "", supervisor, folder, False, held, _allocated))
    shutil.rmtree(folder, ignore_errors=True)
    # Slurm kills a step's fork servers when it ends. So the first step, or one that started any, waits for the hold.
    if held and (not before or _sockets(held) - before):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while os.path.exists(os.path.join(hold_dir, os.environ[HOLDER_VARIABLE])):
                time.sleep(1)
        shutil.rmtree(held, ignore_errors=True)
    return code


def _held_folder() -> str:
    if HOLDER_VARIABLE not in os.environ:
        return ""
    # A fork server stays in the image that it started in, although that file has been built anew.
    image = (read_document(CONTAINER_FILE) or {}).get("modified_ns")
    with suppress(PermissionError):
        return scratch.make(os.environ[HOLDER_VARIABLE] + f"-{image}" * bool(image))
    return ""


def _sockets(folder: str) -> set[tuple[str, int]]:
    with suppress(OSError):
        return {(each.name, each.stat().st_mtime_ns) for each in os.scandir(folder) if each.name.startswith("warm-")}
    return set()
