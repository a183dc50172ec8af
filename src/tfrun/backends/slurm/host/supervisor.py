"""The batch script's process: it starts a daemon on each node, and keeps the supervisor."""

from __future__ import annotations

import math
import os
import signal
import socket
import subprocess

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.hosts import Host
from tfrun.backends.remote.host.supervising import supervise
from tfrun.backends.slurm.host import nodes
from tfrun.backends.slurm.host.allocation import Allocation
from tfrun.backends.slurm.host.allocation_history import AllocationHistory
from tfrun.backends.slurm.host.layout import CONTAINER_FILE, HEARTBEAT_FILE, HOLDER_VARIABLE
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.debug import suppress
from tfrun.runtime.keeper import keep
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record.documents import JOB_FILE, STATUS_FILE, read_document
from tfrun.runtime.record.job_document import read_job

# With these, `srun` would give a node's daemon only one task's share of it.
_OF_ONE_TASK = ("SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_NTASKS", "SLURM_NPROCS", "SRUN_CPUS_PER_TASK")


def main() -> int:
    job: layout.RemoteDocument = read_job(JOB_FILE)
    last = read_document(os.path.join(job["record_dir"], STATUS_FILE))
    # Slurm may requeue an allocation that has already been followed by another.
    if last is None or last["ended_at"] is not None or AllocationHistory.read().successor:
        return 0
    addresses = nodes.addresses()
    own = os.environ["SLURMD_NODENAME"]
    peer = next((address for name, address in addresses.items() if name != own), None)
    # On every interface, since the login node may come by another than the tasks.
    listener = socket.create_server(("", 0), backlog=socket.SOMAXCONN)
    address = nodes.own_address(peer, job["interface"]) if peer else LOOPBACK
    step = _start_daemons(len(addresses), address, listener.getsockname()[1])
    # With GPUs, those decide where a task has room.
    has_gpus = any(role["gpus"] for role in job["spec"]["roles"])
    slots = [math.inf] * len(addresses) if has_gpus else nodes.tasks_a_node(os.environ["SLURM_TASKS_PER_NODE"])

    def work() -> None:
        hosts = [Host(name, room, reach) for (name, reach), room in zip(addresses.items(), slots)]
        loop, allocation = Loop(), Allocation(job, hosts, step.pid)
        loop.on_signal(signal.SIGTERM, allocation.told_to_stop)
        supervise(job, loop, allocation, listener, addresses[own])

    # `scancel --batch` signals only this process. `srun` passes that on to the tasks.
    has_returned = keep(work, on_user_signal=step.send_signal)
    with suppress(FileNotFoundError):
        os.unlink(HEARTBEAT_FILE)
    # For the daemons to remove their folders.
    with suppress(subprocess.TimeoutExpired):
        step.wait(0 if HOLDER_VARIABLE in os.environ else 5)
    return int(not has_returned)


def _start_daemons(count: int, address: str, port: int) -> subprocess.Popen[bytes]:
    """One step has all of each node's share, so that a node's tasks see each other's GPUs, as NCCL needs."""
    container = read_document(CONTAINER_FILE) or {"options": [], "prefix": []}
    shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--cpu-bind=none"]
    manner = ["--overlap", "--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--mpi=none"]
    command = [*container["prefix"], "sh", layout.START_SCRIPT, "slurm.host.daemon", address, str(port)]
    env = {name: value for name, value in os.environ.items() if name not in _OF_ONE_TASK}
    if any(container.get(key) for key in ("options", "prefix")):
        env.pop("TFRUN_OWN_PYTHON", None)
    argv = ["srun", *shape, *manner, *container["options"], *command]
    return subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=env, start_new_session=True)
