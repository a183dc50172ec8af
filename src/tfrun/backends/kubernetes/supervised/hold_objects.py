"""The objects of a hold: task pods that belong to no job, and a Service that leads them to the next one."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import parts, templates
from tfrun.backends.kubernetes.supervised.templates import SUPERVISOR, TASKS, Templates
from tfrun.backends.submitting import new_access
from tfrun.core.errors import CannotHold
from tfrun.kube import pods
from tfrun.kube.client import Object
from tfrun.runtime.holding import HOLD_FILE, Access

# On its pods, and on the Job that owns the rest for as long as the hold may be taken.
KEY_LABEL = "tfrun/hold"
# On the supervisors that may call its pods.
TAKER_LABEL = "tfrun/takes-hold"
SHAPE_ANNOTATION, SECONDS_ANNOTATION = "tfrun/shape", "tfrun/hold-seconds"
# Where a task can write outside its work folder, in a pod that is not root.
_TEMPORARY_DIRS = ("/tmp", "/var/tmp", "/dev/shm")
_SOURCES = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "secrets"),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "configmaps"),
}


@dataclass
class HoldObjects:
    access: Access
    # The first is a Job that owns the rest.
    objects: list[Object]
    runtime: bytes

    def sources(self) -> list[tuple[str, str]]:
        """The resource and name of each of the user's Secrets and ConfigMaps that the pods read.

        A pod reads variables only once, and its files follow a change late or never.
        """
        specs = [each["spec"]["template"]["spec"] for each in self.objects if each["kind"] == "Job"]
        own = {("secrets", each["metadata"]["name"]) for each in self.objects if each["kind"] == "Secret"}
        return sorted(set(_sources_in(specs)) - own)

    def shape(self, run_id: str, versions: Sequence[str] = ()) -> str:
        """Equal for holds whose pods are equal.

        `run_id` is the job's that this was rendered for, and `versions` are those of the `sources`.
        """
        text = json.dumps([*versions, *(each for each in self.objects if each["kind"] != "Secret")], sort_keys=True)
        unnamed = text.replace(self.access["id"], "").replace(run_id, "")
        return hashlib.sha256(unnamed.encode() + self.runtime).hexdigest()


def render(job: Templates, key: str, runtime: bytes, first_wait_s: float) -> HoldObjects:
    access = new_access(os.urandom(6).hex())
    hold = job.of_hold(access["id"])
    groups = parts.groups_of(hold, [])
    for group in groups:
        _refuse_moving_image(group.pod["spec"]["containers"][0])
    jobs = [parts.task_job(hold, group, "holder", *_own_temporary_dirs(group.pod)) for group in groups]
    for each in jobs:
        each["spec"]["template"]["metadata"]["labels"][KEY_LABEL] = key
        # The first pod to leave ends the hold. One that was replaced meanwhile does not know when that is due.
        each["spec"].update(successPolicy={"rules": [{"succeededCount": 1}]}, ttlSecondsAfterFinished=0)
    jobs[0]["metadata"]["labels"][KEY_LABEL] = key

    content = {layout.RUNTIME_FILE: runtime, HOLD_FILE: json.dumps({**access, "first_wait_s": first_wait_s}).encode()}
    secret_name = templates.secret_name(hold.name, hold.run_id)
    secret = parts.new_object(hold, "Secret", secret_name, TASKS, immutable=True, data=pods.secret_data(content))
    spec = templates.supervisor_service(job.run_id, layout.OFFER_PORT)
    offer = parts.new_object(hold, "Service", layout.supervisor_service(hold.run_id), SUPERVISOR, spec=spec)
    network = parts.network(hold, groups, {TAKER_LABEL: key})
    return HoldObjects(access, [jobs[0], secret, offer, *network, *jobs[1:]], runtime)


def _sources_in(node: object) -> Iterator[tuple[str, str]]:
    if isinstance(node, list):
        for each in node:
            yield from _sources_in(each)
    elif isinstance(node, dict):
        for key, inner in node.items():
            if key in _SOURCES and isinstance(inner, dict) and (name := inner.get("secretName") or inner.get("name")):
                yield _SOURCES[key], name
            yield from _sources_in(inner)


def _refuse_moving_image(container: Object) -> None:
    """A new pod would get what was last pushed under its name, and only a node can ask the registry what that is."""
    image = container["image"]
    tag = image.rpartition("/")[2].partition(":")[2] or "latest"
    policy = container.get("imagePullPolicy") or ("Always" if tag == "latest" else "IfNotPresent")
    if policy == "Always" and "@" not in image:
        fix = "Name it by its digest" + " or by a tag other than latest" * ("imagePullPolicy" not in container)
        raise CannotHold(f"{image} is pulled anew for each pod, so held pods could have an older one", fix)


def _own_temporary_dirs(pod: Object) -> list[str]:
    """Those that are cleared between jobs. A volume that outlives the pod is the user's, and is left alone."""
    persistent = {volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" not in volume}
    mounts = {each["mountPath"].rstrip("/"): each["name"] for each in pod["spec"]["containers"][0]["volumeMounts"]}
    usual = [
        folder
        for folder in _TEMPORARY_DIRS
        if not any(f"{folder}/".startswith(f"{path}/") for path, name in mounts.items() if name in persistent)
    ]
    # A sidecar runs on from job to job, and may need what it has put in a shared volume.
    sidecars = (each for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always")
    kept = persistent | {mount["name"] for each in sidecars for mount in each.get("volumeMounts", ())}
    return usual + [path for path, name in mounts.items() if name not in kept and path not in (*usual, layout.WORK_DIR)]
