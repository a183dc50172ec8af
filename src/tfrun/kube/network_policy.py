"""The NetworkPolicy that admits only a job's own pods. TensorFlow's port runs any graph for whoever reaches it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from tfrun.config.tfjob.model import PORT_NAME
from tfrun.kube import marks
from tfrun.kube.client import ApiError, Kube, Object, api_path

KIND, API_VERSION = "NetworkPolicy", "networking.k8s.io/v1"


def spec_of(
    selectors: Sequence[Mapping[str, str]], pods: Iterable[Object], closed: Container[int], opened: Iterable[int] = ()
) -> Object | None:
    """Guard the pods that the first selector matches, and admit those that any does.

    The ports that `pods` declare stay open to all, but for the framework's own, which are `closed`. There is no
    policy for a job with a pod on its node's network: that pod's calls come from the node, and would be refused.
    """
    specs = [pod["spec"] for pod in pods]
    if any(spec.get("hostNetwork") for spec in specs):
        return None
    declared = {
        (port["containerPort"], port.get("protocol", "TCP"))
        for spec in specs
        for container in (*spec["containers"], *(spec.get("initContainers") or ()))
        for port in container.get("ports") or ()
        if isinstance(port.get("containerPort"), int)
        and port["containerPort"] not in closed
        and port.get("name") != PORT_NAME
    }
    ports = [{"port": port, "protocol": kind} for port, kind in sorted({*declared, *((n, "TCP") for n in opened)})]
    peers = [{"podSelector": {"matchLabels": dict(selector)}} for selector in selectors]
    # A rule with an empty list of ports would open them all.
    rules = [{"from": peers}, *([{"ports": ports}] if ports else [])]
    return {**peers[0], "policyTypes": ["Ingress"], "ingress": rules}


def for_run(name: str, labels: Mapping[str, str], spec: Object | None) -> list[Object]:
    """`name` holds the run's id, since an earlier run's policy is removed only some time after its owner."""
    metadata = {"name": name, "labels": dict(labels)}
    return [{"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}] if spec else []


def create(kube: Kube, policy: Object) -> str | None:
    """Return a warning if it is refused. Where admins keep policies to themselves, jobs must still run."""
    try:
        kube.call("POST", api_path(API_VERSION, "networkpolicies", kube.namespace), body=policy)
    except ApiError as error:
        if error.status in (400, 403, 404, 422):
            return f"Other pods may reach the job's ports, as its NetworkPolicy was refused: {error.words.rstrip('.')}."
        if error.status != 409:
            raise
    return None


def create_owned(kube: Kube, body: Object, owner: Object, warn: Callable[[str], object]) -> None:
    """Create any object of a job. If it is the policy, a refusal is only a warning."""
    body = {**body, "metadata": {**body["metadata"], "ownerReferences": marks.owned_by(owner)}}
    if body["kind"] != KIND:
        kube.create(body)
    elif warning := create(kube, body):
        warn(warning)
