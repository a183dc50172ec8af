"""The objects that TF-Spawner makes, under its names and labels, and marked so that tfrun's verbs find them."""

from __future__ import annotations

import copy
import json
import os
import re
from dataclasses import dataclass, field

from tfrun.backends.kubernetes.plain.bundle import PART, TASK_LABEL, About, Bundle, SecretData
from tfrun.backends.kubernetes.plain.replay import never_restarting
from tfrun.compat.spawner_files import SCRIPT_KEY
from tfrun.config.resolved import Options
from tfrun.config.values import VARIABLE_NAME
from tfrun.core.cluster import WORKER, task_name
from tfrun.core.job import SCRIPT, JobSpec, Program, RoleSpec
from tfrun.core.policy import default_policy
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.kube import marks, pods
from tfrun.kube.client import Object

TAG_LABEL = "training_attempt"
CONFIG_MAP, SECRET = "script", "script-env"
SCRIPT_PATH = f"/script/{SCRIPT_KEY}"
_REFERENCE = re.compile(rf"(\$)?\$\(({VARIABLE_NAME})\)")
_FLAGS_NOTE = "With tf-spawner, set that in the pod file."


@dataclass
class Spawn:
    tag: str
    workers: int
    port: int
    image: str
    # The ConfigMap's `data` or `binaryData`.
    script: Object
    # Templates, each with `metadata` and `spec`.
    pod: Object
    service: Object
    command: list[str] | None = None
    # Those of the env file.
    variables: dict[str, str] = field(default_factory=dict)


def default_pod() -> Object:
    """Sized as the published pod.yaml is. This one is ours, so it also passes the `restricted` level."""
    pod = pods.base_pod({}, Options({}))
    container = pod["spec"]["containers"][0]
    container.update(command=["python", SCRIPT_PATH], resources={"requests": {"cpu": "1", "memory": "1Gi"}})
    container.update(workingDir="/tfrun/home", env=pods.variables(pods.home_variables("/tfrun/home")))
    pods.add_volume(pod, CONFIG_MAP, {"configMap": {"name": CONFIG_MAP}}, os.path.dirname(SCRIPT_PATH))
    pods.add_volume(pod, "home", {"emptyDir": {}}, "/tfrun/home")
    pod["spec"].update(shareProcessNamespace=True, terminationGracePeriodSeconds=5)
    return pod


def default_service() -> Object:
    return {"metadata": {}, "spec": {"ports": [{"protocol": "TCP"}]}}


def build(spawn: Spawn) -> Bundle:
    labels = {TAG_LABEL: spawn.tag, **marks.labels_of(spawn.tag, os.urandom(6).hex(), PART)}
    secret, indexes = SecretData(SECRET), range(spawn.workers)
    workers = [_pod(spawn, index, labels, secret) for index in indexes]
    # Services come before pods, so that no worker looks up a name that is not there yet.
    owned = [*secret.objects(labels), *(_service(spawn, index, labels) for index in indexes), *workers]
    # TF-Spawner lets a worker wait for its peers for as long as it takes.
    policy = never_restarting(default_policy(TENSORFLOW, {WORKER: spawn.workers}, start_timeout_s=None))
    job = JobSpec(spawn.tag, (RoleSpec(WORKER, spawn.workers, Program(SCRIPT, SCRIPT_PATH)),), policy)
    container = spawn.pod["spec"]["containers"][0]["name"]
    about = About(job, container, f"{WORKER}{{index}}:{spawn.port}", flags_note=_FLAGS_NOTE)
    return Bundle.of(about, pods.new_object("ConfigMap", CONFIG_MAP, labels, **spawn.script), owned)


def _pod(spawn: Spawn, index: int, labels: dict[str, str], secret: SecretData) -> Object:
    name = f"{WORKER}{index}"
    pod = _named("Pod", spawn.pod, name, {**labels, "app": name, TASK_LABEL: task_name(WORKER, index)})
    container = pod["spec"]["containers"][0]
    container["image"] = spawn.image
    container["env"] = _environment(spawn, index, container.get("env") or [], secret)
    if spawn.command:
        container["command"] = spawn.command
    # Kubernetes' own default would run a finished script again, for ever.
    pod["spec"]["restartPolicy"] = pod["spec"].get("restartPolicy") or "Never"
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return pod


def _environment(spawn: Spawn, index: int, own: list[Object], secret: SecretData) -> list[Object]:
    cluster = {WORKER: [f"{WORKER}{each}:{spawn.port}" for each in range(spawn.workers)]}
    built_in = {
        "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": WORKER, "index": index}}),
        "WORKER_NUMBER": str(index),
        "TOT_WORKERS": str(spawn.workers),
        # Buffered lines would arrive late, and never from a process that is killed.
        "PYTHONUNBUFFERED": "1",
    }
    known = dict(built_in)

    def filled(match: re.Match[str]) -> str:
        # No file holds a NUL, so a pair of them marks a name that only the pod may have, as from its `envFrom`.
        return match[0][1:] if match[1] else known.get(match[2], f"\0{match[2]}\0")

    for name, value in spawn.variables.items():
        # The kubelet expanded these when they stood in the pod. It does not look into a Secret's values.
        known[name] = _REFERENCE.sub(filled, value)
    return [
        *(each for each in own if each["name"] not in known),
        *pods.variables({name: value for name, value in built_in.items() if name not in spawn.variables}),
        *(each for name in spawn.variables for each in _secret_variables(name, known[name], secret)),
    ]


def _secret_variables(name: str, value: str, secret: SecretData) -> list[Object]:
    """The text around marked names goes into variables of its own, which the kubelet joins."""
    if "\0" not in value:
        return [secret.variable(name, value)]
    parts, names = [], []
    for index, text in enumerate(value.split("\0")):
        if index % 2:
            names.append(text)
        elif text:
            names.append(f"TFRUN_PART_{index}_{name}")
            parts.append(secret.variable(names[-1], text))
    return [*parts, {"name": name, "value": "".join(f"$({each})" for each in names)}]


def _service(spawn: Spawn, index: int, labels: dict[str, str]) -> Object:
    name = f"{WORKER}{index}"
    service = _named("Service", spawn.service, name, labels)
    service["spec"]["selector"] = {**(service["spec"].get("selector") or {}), "app": name}
    service["spec"]["ports"][0].update(port=spawn.port, targetPort=spawn.port)
    return service


def _named(kind: str, template: Object, name: str, labels: dict[str, str]) -> Object:
    template = copy.deepcopy(template)
    own = template["metadata"]
    metadata = {**own, "name": name, "labels": {**(own.get("labels") or {}), **labels}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": template["spec"]}
