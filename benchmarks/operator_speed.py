"""The operator on a control plane with no node: one large job, many small ones, and doing nothing.

python -m tests.clusters.k8s_cluster with --no-node -- python -m benchmarks.operator_speed

A large job's time runs from the first request until all its pods and services exist. The bare client sends pods and
services like the operator's, made beforehand. Pods name a scheduler that does not exist, and this process ends them.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.operator_client import BareClient, Call, call
from benchmarks.operator_upstream import UNLIMITED, upstream_operator
from tests.clusters.k8s_cluster import PYTHON_IMAGE, Cluster, wait_for
from tests.clusters.operator.rig import JOB_LABEL, Space, install_crds, template, tfjob
from tests.clusters.operator.running import Operator
from tfrun.views.tables import table

TARGET_RATIO, TARGET_MIB, TARGET_LEAD = 1.25, 300, 5
_OURS, _BARE = "tfrun operator", "bare parallel client"
_UNLIMITED, _DEFAULTS = "upstream, no rate limit", "upstream, defaults"
_POD = {"spec": {**template("pass")["spec"], "schedulerName": "nobody"}}
_SMALL_JOB_WORKERS = 2
_LIMIT_S = 900.0


def _core(space: Space, resource: str) -> str:
    return f"/api/v1/namespaces/{space.name}/{resource}"


def _tfjobs(space: Space) -> str:
    return f"/apis/kubeflow.org/v1/namespaces/{space.name}/tfjobs"


def _submission(space: Space, name: str, workers: int) -> Call:
    # Were worker 0 to decide, the others might be deleted before they had been ended.
    job = tfjob(name, {"Worker": {"replicas": workers, "template": _POD}}, successPolicy="AllWorkers")
    return call("POST", _tfjobs(space), job)


@contextlib.contextmanager
def our_operator(space: Space) -> Iterator[Operator]:
    with tempfile.TemporaryDirectory() as folder:
        operator = Operator(space.name, Path(folder))
        try:
            operator.says(message="leading")
            yield operator
        finally:
            operator.kill()


def by_operator(client: BareClient, space: Space, replicas: int, patience_s: float = _LIMIT_S) -> tuple[float, int]:
    """The seconds taken, and how many pods and services were made in them."""
    began = time.monotonic()
    client.send(*_submission(space, "large", replicas))
    while True:
        made = client.count(_core(space, "services")) + client.count(_core(space, "pods"))
        if made == 2 * replicas or time.monotonic() - began > patience_s:
            return time.monotonic() - began, made
        time.sleep(0.1)


def by_bare_client(client: BareClient, space: Space, replicas: int) -> tuple[float, int]:
    names = [f"large-worker-{index}" for index in range(replicas)]
    cluster = {"worker": [f"{name}.{space.name}.svc:2222" for name in names]}
    services, pods = [], []
    for index, name in enumerate(names):
        marks = {"operator-name": "tfjob-controller", "replica-type": "worker", "replica-index": str(index)}
        labels = {JOB_LABEL: "large", **{f"training.kubeflow.org/{key}": value for key, value in marks.items()}}
        metadata = {"name": name, "labels": labels}
        service = {"clusterIP": "None", "selector": labels, "ports": [{"name": "tfjob-port", "port": 2222}]}
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}, "environment": "cloud"}
        container = {
            **_POD["spec"]["containers"][0],
            "env": [{"name": "TF_CONFIG", "value": json.dumps(config, separators=(",", ":"))}],
            "ports": [{"name": "tfjob-port", "containerPort": 2222}],
        }
        pod = {**_POD["spec"], "restartPolicy": "Never", "containers": [container]}
        services.append(call("POST", _core(space, "services"), {"metadata": metadata, "spec": service}))
        pods.append(call("POST", _core(space, "pods"), {"metadata": metadata, "spec": pod}))
    began = time.monotonic()
    client.send_all([*services, *pods])
    return time.monotonic() - began, 2 * replicas


def time_large_job(client: BareClient, options: argparse.Namespace) -> tuple[dict[str, list[float]], list[str]]:
    """Each maker's seconds, and a note for each time that is projected."""

    def ours(space: Space, replicas: int) -> tuple[float, int]:
        with our_operator(space):
            return by_operator(client, space, replicas)

    def upstream(flags: list[str], patience_s: float) -> Callable[[Space, int], tuple[float, int]]:
        def run(space: Space, replicas: int) -> tuple[float, int]:
            with upstream_operator(options.upstream, space.name, flags):
                return by_operator(client, space, replicas, patience_s)

        return run

    makers = {_BARE: lambda space, replicas: by_bare_client(client, space, replicas), _OURS: ours}
    if options.upstream:
        makers[_UNLIMITED] = upstream(UNLIMITED, _LIMIT_S)
        makers[_DEFAULTS] = upstream([], options.upstream_seconds)
    by_bare_client(client, Space(Cluster.current()), 20)  # Warms the API server.
    times: dict[str, list[float]] = {label: [] for label in makers}
    notes = {}
    for _ in range(options.runs):
        for label, make in makers.items():
            space = Space(Cluster.current())
            _await_quiet()
            taken_s, made = make(space, options.replicas)
            if not made:
                raise SystemExit(f"{label} made nothing in {taken_s:.0f} s.")
            if made < 2 * options.replicas:
                notes[label] = f"{label}: projected from the {made} objects of its first {taken_s:.0f} s."
            times[label].append(taken_s * 2 * options.replicas / made)
    return times, list(notes.values())


def large_job(client: BareClient, options: argparse.Namespace) -> str:
    times, notes = time_large_job(client, options)
    targets = {
        _BARE: f"at least {1 / TARGET_RATIO:.2f}",
        _UNLIMITED: "at least 1",
        _DEFAULTS: f"at least {TARGET_LEAD}",
    }
    medians = {label: statistics.median(each) for label, each in times.items()}
    rows = [
        [
            label,
            f"{median:.1f} s",
            f"{min(times[label]):.1f}-{max(times[label]):.1f}",
            f"{median / medians[_OURS]:.2f}",
            targets.get(label, ""),
        ]
        for label, median in medians.items()
    ]
    verdict = f"The operator takes {medians[_OURS] / medians[_BARE]:.2f} times the bare client's time."
    heads = [f"{options.replicas} REPLICAS", "MEDIAN", "RANGE", "TIMES OURS", "TARGET"]
    return "\n".join([table([heads, *rows]), *notes, f"{verdict} The target is {TARGET_RATIO}."])


def _await_quiet() -> None:
    """Kubernetes's own controllers go on making endpoints for the last run's services, on the same cores."""

    def revision() -> int:
        listed = Cluster.kubectl("get", "--raw", "/api/v1/namespaces?limit=1")
        return int(json.loads(listed)["metadata"]["resourceVersion"])

    before, after = -100, revision()
    while after - before > 5:
        time.sleep(1)
        before, after = after, revision()


def small_jobs(client: BareClient, options: argparse.Namespace) -> str:
    space = Space(Cluster.current())
    _await_quiet()
    with our_operator(space) as operator:
        began = time.monotonic()
        client.send_all(_submission(space, f"small-{number}", _SMALL_JOB_WORKERS) for number in range(options.jobs))
        # All are alive at once before any ends, which is when the operator holds the most.
        pods = _core(space, "pods")
        wait_for("the jobs' pods", lambda: client.count(pods) == options.jobs * _SMALL_JOB_WORKERS, _LIMIT_S)
        client.send_all(_status(space, pod, "Succeeded") for pod in client.names(pods))
        while (ended := _count_in_state(client, space, "Succeeded")) < options.jobs:
            if time.monotonic() - began > _LIMIT_S:
                raise SystemExit(f"only {ended} jobs ended:\n{operator.log()[-2000:]}")
            time.sleep(2)
        taken_s = time.monotonic() - began

        client.send(*_submission(space, "running", _SMALL_JOB_WORKERS))
        wait_for("one more job's pods", lambda: len(space.pods("running")) == _SMALL_JOB_WORKERS)
        client.send_all(_status(space, pod, "Running") for pod in space.pods("running"))
        space.reaches("running", "Running")
        _await_quiet()
        before = len(Cluster.current().api_calls(operator.user))
        time.sleep(options.idle_seconds)
        calls = Cluster.current().api_calls(operator.user)[before:]
        writes = [each["objectRef"]["resource"] for each in calls if each["verb"] not in ("get", "list", "watch")]
        (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{operator.process.pid}/status").read_text())
    renewals = writes.count("leases")
    return (
        f"{options.jobs} jobs of {_SMALL_JOB_WORKERS} workers reached their end in {taken_s:.0f} s. "
        f"The operator's peak was {int(peak_kib) / 1024:.0f} MiB. The target is under {TARGET_MIB}.\n"
        f"Idle for {options.idle_seconds:g} s beside those and a running job, it made {len(writes) - renewals} writes "
        f"other than {renewals} to its Lease. The target is 0."
    )


def _count_in_state(client: BareClient, space: Space, state: str) -> int:
    rows = json.loads(client.send("GET", _tfjobs(space), accept="application/json;as=Table;g=meta.k8s.io;v=v1"))["rows"]
    return sum(row["cells"][1] == state for row in rows)


def _status(space: Space, pod: str, phase: str) -> Call:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    state: dict[str, Any] = {"running": {"startedAt": now}}
    if phase == "Succeeded":
        state = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}
    own = {"name": "tensorflow", "image": PYTHON_IMAGE, "imageID": "", "restartCount": 0, "ready": phase == "Running"}
    status = {"phase": phase, "containerStatuses": [{**own, "state": state}]}
    return call("PATCH", f"{_core(space, 'pods')}/{pod}/status", {"status": status})


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.operator_speed", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--replicas", type=int, default=1000, help="of the large job; 0 skips it (default: 1000)")
    parser.add_argument("--runs", type=int, default=1, help="of the large job, taking turns (default: 1)")
    parser.add_argument("--jobs", type=int, default=1000, help="small ones; 0 skips them (default: 1000)")
    parser.add_argument("--idle-seconds", type=float, default=10, help="(default: 10)")
    parser.add_argument("--upstream", metavar="BINARY", help="Kubeflow's training operator 1.9, to compare with")
    parser.add_argument(
        "--upstream-seconds", type=float, default=20, help="on its defaults; the rest is projected (default: 20)"
    )
    options = parser.parse_args()
    Cluster.current()
    install_crds()
    client = BareClient()
    # Namespaces are left for the cluster's end to remove, which takes no time.
    if options.replicas:
        print(large_job(client, options), end="\n\n", flush=True)
    if options.jobs:
        print(small_jobs(client, options))


if __name__ == "__main__":
    main()
