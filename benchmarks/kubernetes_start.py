"""From command to running script on Kubernetes, beside `kubectl create` of a bare Indexed Job.

Run it inside the test cluster. The script prints the time at which it started, on the clock that pods share
with this process, and the later of the two workers counts.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import tfrun
from tests.clusters.k8s_cluster import PYTHON_IMAGE, Cluster, restricted_pod
from tfrun.views.tables import table

TARGET_RATIO = 1.25
_WORKERS = 2
_SCRIPT = "import time; print(time.time())"


def bare_job(name: str) -> dict[str, float]:
    pod = restricted_pod(name, PYTHON_IMAGE, ["python", "-c", _SCRIPT])
    spec = {"completions": _WORKERS, "parallelism": _WORKERS, "completionMode": "Indexed"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    began = time.time()
    _run("kubectl", "create", "-f", "-", stdin=json.dumps({**job, "spec": {**spec, "template": {"spec": pod["spec"]}}}))
    _run("kubectl", "wait", "--for=condition=complete", f"job/{name}")
    started = max(map(float, _run("kubectl", "logs", f"--selector=job-name={name}").split()))
    _run("kubectl", "delete", "job", name)
    return {"bare Indexed Job: script running": started - began}


def tfrun_job(name: str) -> dict[str, float]:
    began = time.time()
    _run("tfrun", "-b", "k8s", "-d", "--name", name, "-i", PYTHON_IMAGE, "-w", str(_WORKERS), "script.py")
    job = tfrun.get(name)
    status = job.wait()
    started = max(float(line.text) for line in job.logs())
    moments = {
        "tfrun: script running": started,
        "  objects rendered": status.created_at,
        "  supervisor listening": _supervisor_start(name),
        "  every agent ready": status.started_at or 0.0,
    }
    job.delete()
    return {label: moment - began for label, moment in moments.items()}


def _supervisor_start(name: str) -> float:
    """When it wrote the first line of its log. The API gives a container's own start in whole seconds."""
    stamp = _run("kubectl", "logs", "--timestamps", f"job/{name}").split()[0]
    return datetime.fromisoformat(stamp).timestamp()


def _run(*command: str, stdin: str = "") -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"`{' '.join(command)}` exited with code {result.returncode}:\n{result.stderr}")
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kubernetes_start", description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="of each (default: %(default)s)")
    runs = parser.parse_args().runs
    cluster, namespace = Cluster.current(), f"bench-{os.urandom(3).hex()}"
    os.environ["KUBECONFIG"] = str(cluster.make_namespace(namespace))
    times: dict[str, list[float]] = {}
    try:
        with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as home:
            os.environ["TFRUN_HOME"] = home
            os.chdir(project)
            Path("script.py").write_text(_SCRIPT)
            for turn in range(runs + 1):
                for label, seconds in {**bare_job(f"bare-{turn}"), **tfrun_job(f"ours-{turn}")}.items():
                    if turn:  # The first turn warms the caches.
                        times.setdefault(label, []).append(seconds)
    finally:
        cluster.delete_namespace(namespace)
    bare_s, ours_s = (statistics.median(taken) for taken in list(times.values())[:2])
    rows = [
        [label, f"{statistics.median(each):.2f} s", f"{min(each):.2f}-{max(each):.2f}"] for label, each in times.items()
    ]
    print(table([["SINCE THE COMMAND", "MEDIAN", "RANGE"], *rows]))
    print(f"\n{ours_s / bare_s:.2f} times the bare Job, over {runs} runs. The target is {TARGET_RATIO}.")


if __name__ == "__main__":
    main()
