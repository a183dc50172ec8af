"""Many TFJobs under one operator, all submitted at once, so that their waits overlap."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tests.clusters.k8s_cluster import NO_PYTHON_IMAGE, Cluster, wait_for
from tests.clusters.operator.rig import Space, template
from tests.clusters.operator.running import Operator

_ATTEMPT = {"name": "ATTEMPT", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['tfrun/attempt']"}}}


def shell(script: str, replicas: int = 1, restart: str = "Never", **container) -> dict:
    """A role that runs a shell script, which starts far sooner than Python. It has $ATTEMPT."""
    command = ["sh", "-c", script.replace("$", "$$")]
    own = template("", **{"image": NO_PYTHON_IMAGE, "command": command, "env": [_ATTEMPT], **container})
    return {"replicas": replicas, "restartPolicy": restart, "template": own}


def unplaced(replicas: int = 1, restart: str = "Never", **container) -> dict:
    """A role whose pods no kubelet gets. Tests write their status."""
    role = shell("true", replicas, restart, **container)
    role["template"]["spec"]["schedulerName"] = "nobody"
    return role


def annotated(manifest: dict, **choices: str) -> dict:
    manifest["metadata"]["annotations"] = {f"tfrun/{name.replace('_', '-')}": text for name, text in choices.items()}
    return manifest


@contextlib.contextmanager
def submitted(cluster: Cluster, folder: Path, manifests: list[dict], *flags: str) -> Iterator[Space]:
    with contextlib.closing(Space(cluster)) as space:
        space.operator = Operator(space.name, folder, "--no-leader-elect", *flags)
        try:
            space.kubectl("create", "-f", "-", input={"apiVersion": "v1", "kind": "List", "items": manifests})
            space.operator.says(message="leading")
            yield space
            assert '"traceback"' not in space.operator.log(), space.operator.log()
        finally:
            space.operator.kill()


def pods_when(space: Space, job: str, *suffixes: str, phase: str | None = None, attempt: int | None = None) -> dict:
    """Wait until the job has exactly these pods, and return them by what follows the job's name."""

    def look() -> tuple[dict] | None:
        found = {name.removeprefix(f"{job}-"): pod for name, pod in space.pods(job).items()}
        fit = (
            phase in (None, pod["status"]["phase"])
            and (attempt is None or pod["metadata"]["annotations"]["tfrun/attempt"] == str(attempt))
            for pod in found.values()
        )
        return (found,) if found.keys() == set(suffixes) and all(fit) else None

    return wait_for(f"{job} to have the pods {suffixes} ({phase}, attempt {attempt})", look, 120)[0]


def own_status(space: Space, job: str) -> dict:
    return space.job(job).get("status", {}).get("tfrun", {})


def reasons(space: Space, job: str, *wanted: str) -> None:
    """Wait for events of these reasons."""
    wait_for(f"the events {wanted}", lambda: set(wanted) <= {event["reason"] for event in space.events(job)})
