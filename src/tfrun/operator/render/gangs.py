"""PodGroups, by which Volcano or scheduler-plugins place all of a job's pods or none."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tfrun.config.tfjob.model import Object
from tfrun.kube import quantities
from tfrun.kube.client import ApiError, Kube, api_path
from tfrun.operator.spec.blueprint import Blueprint
from tfrun.operator.trimming import GROUP_FIELDS
from tfrun.runtime.debug import suppress

VOLCANO = "volcano"
_VOLCANO_ANNOTATIONS = ("volcano.sh/", "sla-waiting-time")


@dataclass(frozen=True)
class Members:
    # By role, the tasks that run or are to run.
    counts: Counter[str]
    # The pods of other tasks that have succeeded.
    succeeded: int
    # Whether any pod is on a node and has not ended.
    holds_room: bool


def api_version(scheduler: str) -> str:
    return "scheduling.volcano.sh/v1beta1" if scheduler == VOLCANO else "scheduling.x-k8s.io/v1alpha1"


def add_to_group(template: Object, blueprint: Blueprint, role: str) -> None:
    scheduler, name, metadata = blueprint.settings.gang_scheduler_name, blueprint.job.name, template["metadata"]
    if scheduler:
        template["spec"]["schedulerName"] = template["spec"].get("schedulerName") or scheduler
    if scheduler == VOLCANO:
        metadata["annotations"].update({"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": role})
    elif scheduler:
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = name


def warnings(blueprint: Blueprint) -> list[tuple[str, str]]:
    """Each is an event's reason and its message."""
    scheduler = blueprint.settings.gang_scheduler_name
    if not scheduler:
        unheard = "schedulingPolicy: not honoured: the operator runs without --gang-scheduler-name."
        return [("IgnoredSetting", unheard)] if blueprint.job.run_policy.get("schedulingPolicy") else []
    return [
        ("SetPodTemplateSchedulerName", f"{role} names another scheduler than {scheduler}, which may ignore its group.")
        for role, replica in blueprint.replicas.items()
        if replica.template and (replica.template["spec"].get("schedulerName") or scheduler) != scheduler
    ]


def group_annotations(tfjob: Object, scheduler: str) -> dict[str, str]:
    """Those that Volcano reads from a PodGroup, such as whether it may be preempted."""
    notes = tfjob["metadata"].get("annotations", {}) if scheduler == VOLCANO else {}
    return {key: value for key, value in notes.items() if key.startswith(_VOLCANO_ANNOTATIONS)}


def group_spec(kube: Kube, blueprint: Blueprint, members: Members) -> Object:
    policy = _policy(blueprint)
    spec = {"minMember": _min_member(blueprint, members)}
    spec["minResources"] = policy.get("minResources") or _needs(kube, blueprint, members)
    if blueprint.settings.gang_scheduler_name == VOLCANO:
        spec.update(queue=policy.get("queue") or "default", priorityClassName=policy.get("priorityClass"))
    else:
        spec.update(scheduleTimeoutSeconds=policy.get("scheduleTimeoutSeconds"))
    return {key: value for key, value in spec.items() if value or value == 0}


def spec_patch(kube: Kube, blueprint: Blueprint, members: Members, group: Object, may_be_edited: bool) -> Object:
    """A merge patch that lets the job's missing pods be placed. Empty if the group needs none."""
    resources = group["spec"].get("minResources") or {}
    # Volcano would count the job's own pods against a group that it has sent back to its queue. It admits one with
    # no minResources at once, and still holds the pods to the queue's capacity.
    is_waived = members.holds_room and not is_admitted(group, blueprint.settings.gang_scheduler_name)
    is_resized = group["spec"].get("minMember") != _min_member(blueprint, members)
    if not (is_resized or may_be_edited) and is_waived != bool(resources):
        return {}
    spec = {**dict.fromkeys(GROUP_FIELDS), **group_spec(kube, blueprint, members)}
    needs = None if is_waived else spec["minResources"]
    spec["minResources"] = needs and {**dict.fromkeys(resources), **needs}
    return {key: spec[key] for key in GROUP_FIELDS if spec[key] != group["spec"].get(key)}


def is_admitted(group: Object | None, scheduler: str) -> bool:
    """Volcano keeps a job in its queue by leaving its group pending, and no pods should be made until then."""
    return scheduler != VOLCANO or (group or {}).get("status", {}).get("phase", "Pending") not in ("", "Pending")


def _policy(blueprint: Blueprint) -> Object:
    return dict(blueprint.job.run_policy.get("schedulingPolicy", {}))


def _min_member(blueprint: Blueprint, members: Members) -> object:
    """Never more than can still gather, or no replacement would be placed. Volcano counts succeeded pods too."""
    most = members.counts.total() + (members.succeeded if blueprint.settings.gang_scheduler_name == VOLCANO else 0)
    asked = _policy(blueprint).get("minAvailable", most)
    return min(asked, most) if isinstance(asked, int) else asked


def _needs(kube: Kube, blueprint: Blueprint, members: Members) -> dict[str, str]:
    """What the pods that make up the minimum ask for, taking those of the highest priority first."""
    least, everyone = _min_member(blueprint, members), members.counts.total()
    left = least if isinstance(least, int) else everyone
    roles = [
        (each.template["spec"] if each.template else {}, members.counts[role])
        for role, each in blueprint.replicas.items()
        if members.counts[role]
    ]
    if left < everyone:
        roles.sort(key=lambda role: -_priority(kube, role[0].get("priorityClassName")))
    amounts = []
    for spec, count in roles:
        taken = max(min(count, left), 0)
        left -= taken
        for container in spec.get("containers", ()):
            resources = container.get("resources", {})
            amounts.append(({**resources.get("limits", {}), **resources.get("requests", {})}, taken))
    try:
        return quantities.total(amounts)
    except (ValueError, ArithmeticError):
        return {}  # The cluster will name the bad amount when it refuses the pod.


def _priority(kube: Kube, name: str | None) -> int:
    if name:
        with suppress(ApiError):
            return int(kube.call("GET", api_path("scheduling.k8s.io/v1", "priorityclasses", name=name)).get("value", 0))
    return 0
