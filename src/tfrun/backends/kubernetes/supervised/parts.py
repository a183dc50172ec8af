"""The objects that a job and a hold both have: Jobs, among them one for each shape of task pod, and their network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised.templates import TASKS, Templates
from tfrun.config.tfjob.downward import for_indexed_job
from tfrun.config.tfjob.model import QUEUE_LABEL
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.job import RoleSpec
from tfrun.kube import marks, network_policy, pods
from tfrun.kube.client import Object

ROLES_ANNOTATION = "tfrun/roles"
_HIGHEST_BACKOFF_LIMIT = 2**31 - 1


@dataclass
class Group:
    """Roles whose pods are equal, and so share a Job."""

    pod: Object
    roles: list[RoleSpec]
    name: str = ""

    @property
    def trains(self) -> bool:
        return any(role.name != TENSORBOARD for role in self.roles)


def groups_of(run: Templates, warnings: list[str]) -> list[Group]:
    """Group the roles whose pods are equal, and name each group's Job. Adds to `warnings`."""
    plan = run.plan
    groups: list[Group] = []
    for role in plan.spec.roles:
        pod = run.task(role)
        if plan.templates:
            pod, unknown = for_indexed_job(pod, plan.spec.name, role.name, plan.spec.counts)
            warnings += unknown
        same = next((group for group in groups if group.pod == pod), None)
        if same:
            same.roles.append(role)
        else:
            groups.append(Group(pod, [role]))
    for group in groups:
        largest = max(group.roles, key=lambda role: role.count).name
        group.name = f"{run.name}-{TASKS if len(groups) == 1 and len(group.roles) > 1 else largest}"
    return groups


def new_object(run: Templates, kind: str, name: str, part: str, **fields: Any) -> Object:
    options = run.plan.options
    made = pods.new_object(
        kind, name, {**(options.label or {}), **marks.labels_of(run.name, run.run_id, part)}, **fields
    )
    made["metadata"].update({"namespace": options.namespace} if options.namespace else {})
    return made


def new_job(run: Templates, name: str, part: str, pod: Object, count: int) -> Object:
    # No podFailurePolicy: with one, a dead node's pod is not replaced while the Node stays (kubernetes#134038).
    spec = {
        "completions": count,
        "parallelism": count,
        "backoffLimit": _HIGHEST_BACKOFF_LIMIT,
        "podReplacementPolicy": "TerminatingOrFailed",
        "template": pod,
    }
    return new_object(run, "Job", name, part, spec=spec)


def task_job(run: Templates, group: Group, module: str, *arguments: str) -> Object:
    """The Indexed Job of a group, whose pods run that module of `backends.kubernetes.pod`."""
    counts = ",".join(f"{role.name}={role.count}" for role in group.roles)
    pod = run.with_command(group.pod, module, group.name, counts, *arguments)
    pod["metadata"]["annotations"][ROLES_ANNOTATION] = counts
    pod["spec"].pop("hostname", None)
    job = new_job(run, group.name, TASKS, pod, sum(role.count for role in group.roles))
    # Without a limit by index, the delay before a replacement doubles with each pod that the whole Job has lost.
    job["spec"].update(completionMode="Indexed", backoffLimitPerIndex=_HIGHEST_BACKOFF_LIMIT)
    # TensorBoard, like the supervisor, takes no place in the queue.
    if run.plan.options.queue and group.trains:
        job["metadata"]["labels"][QUEUE_LABEL] = run.plan.options.queue
        job["spec"]["suspend"] = True
    return job


def network(run: Templates, groups: list[Group], *admitted: Mapping[str, str]) -> list[Object]:
    """The headless Service that names the run's pods, and the policy that admits to them only its own and these."""
    own = {marks.RUN_LABEL: run.run_id}
    service = new_object(run, "Service", run.name, TASKS, spec=pods.headless(own))
    task_pods = [group.pod for group in groups]
    rules = network_policy.spec_of([own, *admitted], task_pods, (layout.TASK_PORT,), run.plan.options.open_port or ())
    return [service, *network_policy.for_run(f"{run.name}-{run.run_id}", service["metadata"]["labels"], rules)]
