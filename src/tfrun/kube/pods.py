"""The parts of a pod: what options say of it, and how the user's overlay is laid over it."""

from __future__ import annotations

import base64
import copy
import math
from collections.abc import Mapping
from typing import Any

from tfrun.config.plan import Plan
from tfrun.config.resolved import Options
from tfrun.core.framework import Framework
from tfrun.core.job import RoleSpec
from tfrun.kube.client import Object

CONTAINER = "tensorflow"
GPU, DISK = "nvidia.com/gpu", "ephemeral-storage"
_USER_ID = 1000
_MERGE_KEYS = {"volumeMounts": "mountPath", "ports": "containerPort"}
_NAMED_LISTS = ("containers", "initContainers", "volumes", "env", "imagePullSecrets", "resourceClaims", "claims")
_APPENDED_LISTS = ("tolerations", "envFrom")


def literal(text: str) -> str:
    """Keep the kubelet from expanding `$(NAME)` in a command, an argument or a variable's value."""
    return text.replace("$", "$$")


def variables(values: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": literal(value)} for name, value in values.items()]


def base_pod(labels: Mapping[str, str], options: Options) -> Object:
    """A pod template that passes the `restricted` level, with the options that all of a job's pods share."""
    container = {
        "name": CONTAINER,
        "image": "",
        "env": [],
        "volumeMounts": [],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec: Object = {
        "containers": [container],
        "volumes": [],
        "automountServiceAccountToken": bool(options.service_account),
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER_ID,
            "fsGroup": _USER_ID,
            # Otherwise every file of a large volume is visited at each start.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "tolerations": [*_short_tolerations(), *(options.toleration or ())],
        **_named_objects(options),
    }
    metadata = {
        # A mesh's proxy would hold the pod up at its end, and stand between the tasks.
        "labels": {"sidecar.istio.io/inject": "false", **(options.label or {}), **labels},
        "annotations": {"linkerd.io/inject": "disabled", **(options.annotation or {})},
    }
    return {"metadata": metadata, "spec": spec}


def _short_tolerations() -> list[Object]:
    # By default a pod waits five minutes on a dead node before it is replaced.
    return [
        {"key": f"node.kubernetes.io/{fault}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}
        for fault in ("unreachable", "not-ready")
    ]


def _named_objects(options: Options) -> Object:
    optional = {
        "serviceAccountName": options.service_account,
        "priorityClassName": options.priority_class,
        "imagePullSecrets": [{"name": name} for name in (options.pull_secret or ())],
    }
    return {key: value for key, value in optional.items() if value}


def _amounts(cpus: float | None, memory_bytes: int | None, gpus: int | None, disk_bytes: int | None) -> dict[str, str]:
    amounts = {
        "cpu": cpus and f"{math.ceil(round(cpus * 1000, 6))}m",
        "memory": memory_bytes and quantity(memory_bytes),
        GPU: gpus and str(gpus),
        DISK: disk_bytes and quantity(disk_bytes),
    }
    return {name: amount for name, amount in amounts.items() if amount}


def with_options(template: Object, role: str, plan: Plan) -> Object:
    """A user's own template, whose first container is the task's, with only what options change. Never hardened."""
    pod, options = copy.deepcopy(template), plan.options
    spec, own = pod["spec"], plan.settings["roles"].get(role, {})
    container = spec["containers"][0]
    for holder, key in ((spec, "volumes"), (spec, "tolerations"), (container, "env"), (container, "volumeMounts")):
        holder.setdefault(key, [])
    # A TFJob's own labels are for the objects around its pods.
    of_job = plan.settings.get("tfjob", {}).get("labels", {})
    labels = {key: value for key, value in (options.label or {}).items() if of_job.get(key) != value}
    pod["metadata"].setdefault("labels", {}).update(labels)
    pod["metadata"].setdefault("annotations", {}).update(options.annotation or {})
    spec.update(_named_objects(options))
    if options.service_account:
        spec.pop("serviceAccount", None)
    if options.node_selector:
        spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **options.node_selector}
    spec["tolerations"] += options.toleration or ()
    wanted = _amounts(own.get("cpus"), own.get("memory"), own.get("gpus"), options.disk)
    for bound in ("requests", "limits"):
        if wanted:
            container.setdefault("resources", {}).setdefault(bound, {}).update(wanted)
        if own.get("gpus") == 0:
            container.get("resources", {}).get(bound, {}).pop(GPU, None)
    for mount in options.mount or ():
        add_claim(pod, mount["claim"], mount["path"], mount["read_only"])
    add_secrets(pod, options)
    return pod


def own_pod(template: Object, role: str, labels: Mapping[str, str], plan: Plan) -> Object:
    """A user's own template as the pod of a supervised task, which must end with it and be replaced when lost."""
    pod = with_options(template, role, plan)
    spec, metadata = pod["spec"], pod["metadata"]
    container, *others = spec["containers"]
    spec["containers"] = [container]
    if others:
        spec.setdefault("initContainers", []).extend({**other, "restartPolicy": "Always"} for other in others)
    for key in ("command", "args", "terminationMessagePath"):
        container.pop(key, None)
    tolerated = {each.get("key") for each in spec["tolerations"]}
    if None not in tolerated:
        spec["tolerations"] += [each for each in _short_tolerations() if each["key"] not in tolerated]
    if "sidecar.istio.io/inject" not in metadata["annotations"]:
        metadata["labels"].setdefault("sidecar.istio.io/inject", "false")
    metadata["annotations"].setdefault("linkerd.io/inject", "disabled")
    metadata["labels"].update(labels)
    return pod


def task_pod(framework: Framework, role: RoleSpec, labels: Mapping[str, str], options: Options) -> Object:
    pod = base_pod(labels, options)
    container = pod["spec"]["containers"][0]
    wanted = _amounts(role.cpus, role.memory_bytes, role.gpus, options.disk)
    container["resources"] = {"requests": wanted, "limits": dict(wanted)} if wanted else {}
    if role.cpus:
        # A framework counts the node's cores, not the pod's, and its threads would be throttled.
        container["env"] += variables(framework.thread_variables(role.threads(role.cpus)))
    if role.gpus:
        tolerate_gpus(pod)
    if options.node_selector:
        pod["spec"]["nodeSelector"] = dict(options.node_selector)
    # The default of 64 MiB is too little for NCCL and for data loaders. This one is bounded by the pod's memory.
    add_volume(pod, "shm", {"emptyDir": {"medium": "Memory"}}, "/dev/shm")
    for mount in options.mount or ():
        add_claim(pod, mount["claim"], mount["path"], mount["read_only"])
    add_secrets(pod, options)
    return pod


def new_object(kind: str, name: str, labels: Mapping[str, str], **fields: Any) -> Object:
    version = "batch/v1" if kind == "Job" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": dict(labels)}, **fields}


def secret_data(content: Mapping[str, bytes]) -> dict[str, str]:
    return {key: base64.b64encode(value).decode() for key, value in content.items()}


def headless(selector: Mapping[str, str]) -> Object:
    """A Service's spec. Peers look each other up while they start, so a name must resolve before its pod is ready."""
    return {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": dict(selector)}


def home_variables(folder: str) -> dict[str, str]:
    """A pod may run as any user, who then has no home and no name in the image."""
    return {"HOME": folder, "USER": "tfrun"}


def add_volume(pod: Object, name: str, source: Object, path: str, read_only: bool = False) -> None:
    if all(volume["name"] != name for volume in pod["spec"]["volumes"]):
        pod["spec"]["volumes"].append({"name": name, **source})
    mount = {"name": name, "mountPath": path, **({"readOnly": True} if read_only else {})}
    pod["spec"]["containers"][0]["volumeMounts"].append(mount)


def add_claim(pod: Object, claim: str, path: str, read_only: bool = False) -> None:
    # A pod that names one claim in two volumes never starts, so mounts of a claim share its volume.
    source = {"persistentVolumeClaim": {"claimName": claim}}
    volumes = pod["spec"]["volumes"]
    same = (
        volume["name"] for volume in volumes if (volume.get("persistentVolumeClaim") or {}).get("claimName") == claim
    )
    add_volume(pod, next(same, f"claim-{len(volumes)}"), source, path, read_only)


def add_secrets(pod: Object, options: Options) -> None:
    for number, secret in enumerate(options.secret or ()):
        if secret["path"]:
            add_volume(pod, f"secret-{number}", {"secret": {"secretName": secret["name"]}}, secret["path"], True)
        else:
            pod["spec"]["containers"][0].setdefault("envFrom", []).append({"secretRef": {"name": secret["name"]}})


def keep_claims_read_only(pod: Object) -> None:
    """Mark each claim that is only mounted read-only. That keeps the kubelet from giving its files to `fsGroup`."""
    containers = (*pod["spec"]["containers"], *(pod["spec"].get("initContainers") or ()))
    mounts = [mount for container in containers for mount in container.get("volumeMounts") or ()]
    for volume in pod["spec"].get("volumes") or ():
        own = [bool(mount.get("readOnly")) for mount in mounts if mount.get("name") == volume.get("name")]
        if own and all(own) and volume.get("persistentVolumeClaim"):
            volume["persistentVolumeClaim"]["readOnly"] = True


def keep_last_lines(pod: Object) -> None:
    """Have the status of any container that fails hold the end of its log, which may be gone when it is wanted."""
    for container in (*pod["spec"]["containers"], *(pod["spec"].get("initContainers") or ())):
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def gpu_resources(container: Object) -> list[str]:
    """The names of the GPUs that a container asks for. A MIG slice or a shared GPU has a name of its own."""
    bounds = container.get("resources") or {}
    amounts = {**(bounds.get("requests") or {}), **(bounds.get("limits") or {})}
    return [name for name, amount in amounts.items() if name.startswith("nvidia.com/") and str(amount) != "0"]


def tolerate_gpus(pod: Object) -> None:
    if all(each.get("key") != GPU for each in pod["spec"]["tolerations"]):
        pod["spec"]["tolerations"].append({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})


def prefer_amd64(pod: Object) -> None:
    """Stock images are built for nothing else. Only a preference, since an Arm laptop's cluster can emulate it."""
    wanted = {"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]}]}
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [{"weight": 100, "preference": wanted}])


def keep_together(pod: Object, labels: Mapping[str, str]) -> None:
    """Place it on the node of the other pods that have these labels."""
    term = {"labelSelector": {"matchLabels": dict(labels)}, "topologyKey": "kubernetes.io/hostname"}
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("podAffinity", {})
    affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def leave_user_to_cluster(pod: Object) -> None:
    """OpenShift gives each namespace a range of ids, and refuses a pod that names one outside it."""
    context = pod["spec"].get("securityContext", {})
    for key in ("runAsUser", "fsGroup"):
        if context.get(key) == _USER_ID:
            del context[key]


def quantity(size_bytes: int) -> str:
    for unit, factor in (("Gi", 2**30), ("Mi", 2**20), ("G", 10**9), ("M", 10**6)):
        if size_bytes % factor == 0:
            return f"{size_bytes // factor}{unit}"
    return str(size_bytes)


def main_container(overlay: Object) -> Object:
    """The container of a pod file that stands for the task's own: the one named so, or one with no image."""
    containers = overlay["spec"].get("containers") or []
    named: list[Object] = [container for container in containers if container.get("name") == CONTAINER]
    imageless: list[Object] = [container for container in containers if not container.get("image")]
    return [*named, *imageless, {}][0]


def with_overlay(pod: Object, overlay: Object) -> Object:
    """Merge as `kubectl patch` would. Other containers become sidecars, which end when the task's own does."""
    overlay = copy.deepcopy(overlay)
    main = main_container(overlay)
    sidecars = [
        {**other, "restartPolicy": "Always"} for other in overlay["spec"].get("containers") or () if other is not main
    ]
    overlay["spec"]["containers"] = [{**{key: value for key, value in main.items() if value != []}, "name": CONTAINER}]
    if sidecars:
        overlay["spec"]["initContainers"] = [*(overlay["spec"].get("initContainers") or ()), *sidecars]
    overlay["metadata"] = {key: overlay["metadata"].get(key) for key in ("labels", "annotations")}
    merged: Object = _merged(pod, overlay, "")
    return merged


def _merged(below: Any, above: Any, key: str) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        merged = dict(below)
        for name, value in above.items():
            # Null removes a setting. On a list or a mapping it is only a key that was left empty.
            if value is not None:
                merged[name] = _merged(below.get(name, {} if isinstance(value, dict) else None), value, name)
            elif not isinstance(below.get(name), list | dict):
                merged.pop(name, None)
        return merged
    if isinstance(below, list) and isinstance(above, list):
        if key in _APPENDED_LISTS:
            return [*below, *above]
        if key in _NAMED_LISTS or key in _MERGE_KEYS:
            identity = _MERGE_KEYS.get(key, "name")
            items = {item.get(identity): item for item in below}
            for item in above:
                # A volume or a variable has one source, so it is replaced whole.
                own = items.get(item.get(identity), {}) if key == "containers" else {}
                items[item.get(identity)] = _merged(own, item, "")
            return list(items.values())
    return above
