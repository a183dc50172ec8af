"""What the caches keep of each object. A pod's whole spec would hold its TF_CONFIG, which grows with the job."""

from __future__ import annotations

from collections.abc import Iterable

from tfrun.kube import tfjobs
from tfrun.kube.client import Object

# A TFJob's namespace and uid. With both, an object in another namespace cannot pass for the job's.
Key = tuple[str, str]

# Those of a PodGroup's spec that follow the job.
GROUP_FIELDS = ("minMember", "minResources", "priorityClassName", "scheduleTimeoutSeconds")
_METADATA = ("name", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_CONTAINER_STATUS = ("name", "state", "lastState", "restartCount")


def key_of_job(tfjob: Object) -> Key:
    return tfjob["metadata"]["namespace"], tfjob["metadata"]["uid"]


def key_of_owner(child: Object) -> Key | None:
    metadata = child["metadata"]
    owner = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)
    return (metadata["namespace"], owner["uid"]) if owner and owner["kind"].lower() == "tfjob" else None


def trim_job(tfjob: Object) -> Object:
    metadata = {key: value for key, value in tfjob["metadata"].items() if key != "managedFields"}
    notes = metadata.get("annotations", {})
    metadata["annotations"] = {key: value for key, value in notes.items() if not key.startswith("kubectl.")}
    return {**only(tfjob, ("apiVersion", "kind", "spec", "status")), "metadata": metadata}


def trim_service(service: Object) -> Object:
    return {"metadata": only(service["metadata"], _METADATA)}


def trim_group(group: Object) -> Object:
    metadata = {"annotations": {}, **only(group["metadata"], (*_METADATA, "annotations"))}
    spec = only(group.get("spec", {}), GROUP_FIELDS)
    return {"metadata": metadata, "spec": spec, "status": only(group.get("status", {}), ("phase",))}


def trim_pod(pod: Object) -> Object:
    metadata, whole = only(pod["metadata"], _METADATA), pod.get("status", {})
    metadata["labels"] = only(
        pod["metadata"].get("labels", {}), (tfjobs.REPLICA_TYPE_LABEL, tfjobs.REPLICA_INDEX_LABEL)
    )
    notes = pod["metadata"].get("annotations", {})
    metadata["annotations"] = {key: value for key, value in notes.items() if key.startswith("tfrun/")}
    status = only(whole, ("phase", "reason", "message", "startTime"))
    kinds = ("PodScheduled", "DisruptionTarget")
    status["conditions"] = [each for each in whole.get("conditions", ()) if each["type"] in kinds]
    for key in ("containerStatuses", "initContainerStatuses"):
        if key in whole:
            status[key] = [only(each, _CONTAINER_STATUS) for each in whole[key]]
    spec = only(pod["spec"], ("nodeName", "restartPolicy", "activeDeadlineSeconds"))
    if "initContainers" in pod["spec"]:
        spec["initContainers"] = [only(each, ("name", "restartPolicy")) for each in pod["spec"]["initContainers"]]
    return {"metadata": metadata, "spec": spec, "status": status}


def only(source: Object, keys: Iterable[str]) -> Object:
    return {key: source[key] for key in keys if key in source}
