"""How each launcher is asked to run the same script, with the same Python, in several workers."""

from __future__ import annotations

import contextlib
import json
import shlex
import socket
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.measuring import PROGRAMS

OURS, SHELL, TORCHRUN, TORCHX, RAY = "tfrun", "shell loop", "torchrun", "torchx", "Ray Train"
_RAY_SETTINGS = (
    "RAY_USAGE_STATS_ENABLED=0",
    # Ray then stays on loopback, and does not look for the machine's outside address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",
    # On its default of 2 s, it would be slow to notice a death.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S=0.1",
    # One process fewer to start with each attempt.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER=0",
)


def command(launcher: str, script: str, workers: int) -> list[str]:
    if launcher == OURS:
        return ["tfrun", "--max-restarts=20", "-w", str(workers), script]
    if launcher == RAY:
        driver = [str(peers.RAY / "bin/python"), str(PROGRAMS / "ray_train.py"), str(workers), script]
        return ["env", *_RAY_SETTINGS, f"RAY_TMPDIR={Path.cwd().parent}", f"HOME={Path.cwd().parent}", *driver]
    store_port, *ports = free_ports(workers + 1)
    worker = _write_worker(script, ports)
    if launcher == SHELL:
        return ["sh", "-c", f"for index in $(seq 0 {workers - 1}); do sh {worker} $index & done; wait"]
    if launcher == TORCHX:
        component = ["utils.binary", "--entrypoint", "sh", "--num_replicas", str(workers), worker, "${replica_id}"]
        where = ["--scheduler", "local_cwd", "--scheduler_args", f"log_dir={Path.cwd().parent}"]
        return [str(peers.TORCHX / "bin/torchx"), "run", *where, *component]
    return [
        str(peers.TORCH / "bin/torchrun"),
        *(f"--nproc-per-node={workers}", "--master-addr=127.0.0.1", f"--master-port={store_port}"),
        *("--max-restarts=20", "--monitor-interval=0.02"),
        *("--no-python", "sh", worker),
    ]


def _write_worker(script: str, ports: list[int]) -> str:
    """These launchers know nothing of TF_CONFIG. A shell sets it, from its argument or from torchrun's RANK."""
    cluster = json.dumps({"worker": [f"127.0.0.1:{port}" for port in ports]})
    Path("worker.sh").write_text(
        f"""export TF_CONFIG='{{"cluster": {cluster}, "task": {{"type": "worker", "index": '"${{1:-$RANK}}"'}}}}'\n"""
        f"exec {shlex.join([sys.executable, script])}\n"
    )
    return "worker.sh"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
