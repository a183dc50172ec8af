"""A replica's pod template. The parts that tfrun reads are checked here, and the cluster judges the rest."""

from __future__ import annotations

import itertools
import re

from tfrun.config.pod_file import typed
from tfrun.config.tfjob.fields import Fields, folded
from tfrun.config.tfjob.model import CONTAINER, GPU, OLD_GPU, Object, placed
from tfrun.config.values import ANY_TEXT, closest
from tfrun.config.yaml_text import Map, Scalar, is_null

METADATA_KEYS = (
    *("name", "generateName", "namespace", "labels", "annotations"),
    # The server writes these.
    *("uid", "resourceVersion", "generation", "selfLink", "creationTimestamp", "deletionTimestamp", "clusterName"),
    *("deletionGracePeriodSeconds", "managedFields", "ownerReferences", "finalizers"),
)
_POD_KEYS = (
    *("activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "containers", "dnsConfig", "dnsPolicy"),
    *("enableServiceLinks", "hostAliases", "hostIPC", "hostNetwork", "hostPID", "hostUsers", "hostname"),
    *("hostnameOverride", "imagePullSecrets", "initContainers", "nodeName", "nodeSelector", "os", "overhead"),
    *("preemptionPolicy", "priority", "priorityClassName", "readinessGates", "resourceClaims", "resources"),
    *("restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates", "securityContext", "serviceAccount"),
    *("serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace", "subdomain"),
    *("terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints", "volumes"),
)
_CONTAINER_KEYS = (
    *("args", "command", "env", "envFrom", "image", "imagePullPolicy", "lifecycle", "livenessProbe", "name", "ports"),
    *("readinessProbe", "resizePolicy", "resources", "restartPolicy", "restartPolicyRules", "securityContext"),
    *("startupProbe", "stdin", "stdinOnce", "terminationMessagePath", "terminationMessagePolicy", "tty"),
    *("volumeDevices", "volumeMounts", "workingDir"),
)
_ITEM_KEYS = {
    "env": ("name", "value", "valueFrom"),
    "envFrom": ("prefix", "configMapRef", "secretRef"),
    "ports": ("name", "containerPort", "hostPort", "hostIP", "protocol"),
    "volumeMounts": (
        *("name", "mountPath", "readOnly", "recursiveReadOnly", "subPath", "subPathExpr", "mountPropagation"),
    ),
    "imagePullSecrets": ("name",),
    "tolerations": ("key", "operator", "value", "effect", "tolerationSeconds"),
}
_TEXTS = ("name", "image", "workingDir", "value", "mountPath", "serviceAccountName", "priorityClassName")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


def read_template(entry: Fields, own_name: str = CONTAINER) -> tuple[Object, str | None]:
    """The template, with the task's own container first, and a problem if it is unclear which that is.

    If there is no container, an empty one stands in. `own_name` marks the task's container, which is then renamed.
    """
    template = entry.inner("template", ("metadata", "spec"))
    pod = template.inner("spec", _POD_KEYS, _may_be_new)
    spec = _plain(pod)
    if "nodeSelector" in pod:
        spec["nodeSelector"] = text_map(pod, "nodeSelector")
    if "volumes" in pod:
        spec["volumes"] = _volumes(pod)
    if "securityContext" in pod and not isinstance(spec["securityContext"], dict):
        pod.inner("securityContext", ())
    if "initContainers" in pod:
        spec["initContainers"] = [_container(each) for each in pod.each("initContainers", _CONTAINER_KEYS, _may_be_new)]
    containers = [_container(each) for each in pod.each("containers", _CONTAINER_KEYS, _may_be_new)]
    containers.sort(key=lambda container: container.get("name") != own_name)
    names, problem = [container.get("name") or "one with no name" for container in containers], None
    if own_name not in names and len(names) > 1:
        problem = placed(
            pod.at("containers"),
            f"containers: {entry.owner} has {', '.join(names[:-1])} and {names[-1]}, and none "
            f"is named {own_name}. Give that name to the one that trains.",
        )
    elif own_name not in names and names:
        entry.notes.warn(pod.keys["containers"], f"none is named {own_name}, so the first is taken for it.")
    own, *others = containers or [{}]
    spec["containers"] = [{**own, "name": CONTAINER}, *others]
    _follow_rename(spec, own.get("name"))
    metadata = template.inner("metadata", METADATA_KEYS)
    marks = {name: text_map(metadata, name) for name in ("labels", "annotations") if name in metadata}
    if own.get("name"):
        _rename_in_annotations(marks.get("annotations", {}), own["name"])
    return {"metadata": marks, "spec": spec}, problem


def _rename_in_annotations(notes: dict[str, str], old_name: str) -> None:
    if notes.get(_DEFAULT_CONTAINER) == old_name:
        notes[_DEFAULT_CONTAINER] = CONTAINER
    if _APPARMOR + old_name in notes:
        notes[_APPARMOR + CONTAINER] = notes.pop(_APPARMOR + old_name)


def _follow_rename(node: object, old_name: str | None) -> None:
    """A resourceFieldRef, in any container or volume, names its container."""
    if isinstance(node, dict) and old_name and node.get("containerName") == old_name:
        node["containerName"] = CONTAINER
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _follow_rename(inner, old_name)


def _may_be_new(key: str) -> bool:
    """Whether a key is spelled as Kubernetes's are, and is neither a typo nor a known key at the wrong indentation."""
    elsewhere = ("metadata", "spec", "template", "replicas", "limits", "requests", *METADATA_KEYS)
    known = (*_POD_KEYS, *_CONTAINER_KEYS, *itertools.chain(*_ITEM_KEYS.values()), *elsewhere)
    return bool(re.fullmatch(r"[a-z][a-zA-Z]+", key)) and not closest(folded(key), map(folded, known), cutoff=0.8)


def text_map(fields: Fields, name: str) -> dict[str, str]:
    node = fields.values.get(name, Map())
    if not isinstance(node, Map) or not all(isinstance(value, Scalar) for value in node.values()):
        fields.notes.complain(fields.keys[name], "expected `key: value` lines, each with one value.")
        return {}
    return {str(key): "" if is_null(value) else str(value) for key, value in node.items()}


def _plain(fields: Fields) -> Object:
    plain = {name: typed(value) for name, value in fields.values.items()}
    plain.update({name: fields.read(name, ANY_TEXT, "") for name in _TEXTS if name in fields})
    for name, known in _ITEM_KEYS.items():
        if name in fields:
            items = fields.each(name, known)
            for item in items:
                if name in ("env", "volumeMounts") and "name" not in item:
                    fields.notes.complain(item.owner, "this item has no name. Start it with `- name:`.")
            plain[name] = [_plain(item) for item in items]
    return plain


def _volumes(pod: Fields) -> list[Object]:
    volumes = []
    for node in pod.items("volumes"):
        items = node.items() if isinstance(node, Map) else ()
        volume = typed(Map({key[:1].lower() + key[1:]: value for key, value in items}))
        if not isinstance(volume.get("name"), str):
            pod.notes.complain(pod.keys["volumes"], "an item has no name. Start each with `- name:`.")
        if not isinstance(volume.get("persistentVolumeClaim") or {}, dict):
            pod.notes.complain(pod.keys["volumes"], "a persistentVolumeClaim needs `claimName: NAME` below it.")
        volumes.append(volume)
    return volumes


def _container(fields: Fields) -> Object:
    container = _plain(fields)
    for name in ("command", "args"):
        words = fields.items(name)
        if not all(isinstance(word, Scalar) and "\0" not in word for word in words):
            fields.notes.complain(fields.keys[name], "each item must be one word. Put one that holds ': ' in quotes.")
        if name in fields:
            container[name] = [str(word) for word in words]
    if "resources" in fields:
        resources = fields.inner("resources", ("limits", "requests", "claims"))
        container["resources"] = _plain(resources)
        for name in ("limits", "requests"):
            if name in resources:
                amounts = text_map(resources, name)
                if OLD_GPU in amounts:
                    fields.notes.warn(resources.keys[name], f"{OLD_GPU} is read as {GPU}, its name today.")
                    amounts[GPU] = amounts.pop(OLD_GPU)
                container["resources"][name] = amounts
    return container
