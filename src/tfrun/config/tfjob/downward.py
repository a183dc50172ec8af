"""Kubernetes's downward API for a TFJob that runs with no operator: what a container reads of its own pod."""

from __future__ import annotations

import copy
import math
import re
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfrun.config.tfjob.model import Object, own_container
from tfrun.config.values import CORES, BadValue, size
from tfrun.core.cluster import WORKER, index_of, role_of, task_name
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER
from tfrun.runtime.agent.ports import LOOPBACK

_PREFIX = "training.kubeflow.org/"
# Kubeflow's operators have spelt each label in several ways over the years.
_INDEX = (f"{_PREFIX}replica-index", "replica-index", "tf-replica-index", "task_index", "pytorch-replica-index")
_TYPE = (f"{_PREFIX}replica-type", "replica-type", "tf-replica-type", "pytorch-replica-type")
_JOB_NAME = (f"{_PREFIX}job-name", "job-name", "tf-job-name", "tf_job_name", "pytorch-job-name")
_JOB_ROLE = (f"{_PREFIX}job-role", "job-role", "tf-job-role")
_MARK = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_COMPLETION_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def is_leader(task: str, counts: Mapping[str, int]) -> bool:
    """Whether an operator labels the task's pod with the job-role `master`."""
    return role_of(task) in (CHIEF, MASTER) or (task == task_name(WORKER, 0) and not {CHIEF, MASTER} & set(counts))


def operator_labels(job: str, task: str, counts: Mapping[str, int]) -> dict[str, str]:
    """The labels that an operator would give the task's pod. One that it would not give is empty."""
    role = role_of(task)
    return {
        **dict.fromkeys(_INDEX, str(index_of(task))),
        **dict.fromkeys(_TYPE, role),
        **dict.fromkeys(_JOB_NAME, job),
        **dict.fromkeys(_JOB_ROLE, "master" if is_leader(task, counts) else ""),
        f"{_PREFIX}operator-name": "tfjob-controller",
        "job_type": role.upper(),
        "group-name": "kubeflow.org",
    }


def pod_name_variables(container: Object) -> set[str]:
    variables = container.get("env", ())
    return {each["name"] for each in variables if _text(each, "valueFrom", "fieldRef", "fieldPath") == "metadata.name"}


@dataclass(frozen=True)
class LocalPod:
    """Stands in for the pod of a task that has none."""

    job: str
    namespace: str
    task: str
    counts: Mapping[str, int]
    template: Object

    def value_of(self, source: Any) -> str | None:
        """What a variable's `valueFrom` would give, or None if only a cluster can tell."""
        if path := _text(source, "fieldRef", "fieldPath"):
            return self._field(path)
        return self._resource(
            _text(source, "resourceFieldRef", "resource"), _text(source, "resourceFieldRef", "divisor") or "1"
        )

    def _field(self, path: str) -> str | None:
        if mark := _MARK.fullmatch(path):
            own: dict[str, str] = self.template["metadata"].get(mark[1], {})
            added = operator_labels(self.job, self.task, self.counts) if mark[1] == "labels" else {}
            return {**own, **added}.get(mark[2])
        return {
            "metadata.name": f"{self.job}-{self.task}",
            "metadata.namespace": self.namespace,
            "spec.nodeName": socket.gethostname(),
            "spec.serviceAccountName": self.template["spec"].get("serviceAccountName") or "default",
            **dict.fromkeys(("status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs"), LOOPBACK),
        }.get(path)

    def _resource(self, resource: str, divisor: str) -> str | None:
        bound, _, name = resource.partition(".")
        resources = own_container(self.template).get("resources", {})
        # A request that is left out equals the limit.
        amount = _text(resources, bound, name) or _text(resources, "limits", name)
        try:
            return str(math.ceil(round(_quantity(name, amount) / _quantity(name, divisor), 9)))
        except (BadValue, ZeroDivisionError):
            return None


def for_indexed_job(pod: Object, job: str, role: str, counts: Mapping[str, int]) -> tuple[Object, list[str]]:
    """Make a pod's references to the operator's labels work in an Indexed Job. Also returns warnings.

    The values go into annotations, because an operator's watches and Services would select a pod with its labels.
    """
    pod = copy.deepcopy(pod)
    first, last = (operator_labels(job, f"{role}-{index}", counts) for index in (0, counts[role] - 1))
    annotations, warnings = pod["metadata"]["annotations"], []
    for reference in _field_references(pod["spec"]):
        mark = _MARK.fullmatch(str(reference.get("fieldPath")))
        label = mark[2] if mark and mark[1] == "labels" else ""
        if label in _INDEX:
            reference["fieldPath"] = _COMPLETION_INDEX
            # Roles with equal pods share a Job, whose index would then run through all of them.
            annotations[_TYPE[0]] = role
        elif first.get(label) != last.get(label):
            warnings.append(f"only the operator gives {role}-0 the label {label}. Use {_INDEX[0]} to find that task.")
        elif label in first:
            reference["fieldPath"], annotations[label] = f"metadata.annotations['{label}']", first[label]
    return pod, warnings


def _field_references(node: Any) -> Iterator[Object]:
    """In the variables of every container, and in volumes."""
    if isinstance(node, dict) and isinstance(node.get("fieldRef"), dict):
        yield node["fieldRef"]
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _field_references(inner)


def _text(node: Any, *keys: str) -> str:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return "" if node is None else str(node)


def _quantity(resource: str, amount: str) -> float:
    if resource == "cpu":
        return float(CORES.read(amount, ""))
    return int(amount) if amount.isdecimal() else size(amount)
