"""The pods of a supervised job: tasks with their agents, and the supervisor."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import job_store
from tfrun.backends.kubernetes.supervised.shipping import input_claims
from tfrun.backends.shipping import sends_project
from tfrun.config.plan import Plan
from tfrun.core.job import RoleSpec
from tfrun.kube import marks, pods
from tfrun.kube.client import Object
from tfrun.kube.renderer import PodRenderer
from tfrun.kube.waiting import NO_PYTHON_CODE

SUPERVISOR, TASKS, VERDICT, HELPER = "supervisor", "tasks", "verdict", "helper"

# The arguments are the Python that the user named, if any, and then Python's own.
_BOOT = f"""named=$1; shift
for python in "$named" python python3; do
  if "$python" -I -S -c 'import sys, _ssl; sys.exit(sys.version_info < (3, 8))' 2>/dev/null; then
    exec "$python" -I -S "$@"
  fi
  if [ -n "$named" ]; then break; fi
done
echo "tfrun: this image has no Python 3.8 or later with ssl${{named:+ at $named}}" >&2
exit {NO_PYTHON_CODE}"""

# What a cluster may demand of every pod. The rest of a pod file is about training, and is for the tasks alone.
_SHARED_SPEC_KEYS = (
    *("securityContext", "imagePullSecrets", "serviceAccountName", "automountServiceAccountToken"),
    *("tolerations", "priorityClassName", "dnsConfig", "dnsPolicy", "hostAliases"),
)
_SHARED_CONTAINER_KEYS = ("securityContext", "imagePullPolicy")
_PLATFORM_LABELS = ("kubernetes.io/arch", "kubernetes.io/os")
# Autoscalers move pods to save a node. That restarts a task's job, and loses the outputs that a supervisor holds.
_NOT_TO_BE_MOVED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# A preempted script gets at least Kubernetes's usual grace period. Its agent then has this long to upload.
_LEAST_GRACE_S, _UPLOAD_S = 30, 30
# For the supervisor's log and the project's code.
_RECORD_BYTES = 2**30
SMALL_RESOURCES = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}
_LANE_LABEL, _TRIAL_LABEL = "tfrun/lane", "tfrun/trial"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def python_command(python: str | None, *arguments: str) -> list[str]:
    """Run the image's Python, which must be 3.8 or later, with these arguments."""
    return ["/bin/sh", "-c", _BOOT, "tfrun", python or "", *arguments]


def runtime_command(python: str | None, *arguments: str) -> list[str]:
    return python_command(python, f"{layout.SECRET_DIR}/{layout.RUNTIME_FILE}", *arguments)


class Templates:
    def __init__(self, plan: Plan, run_id: str) -> None:
        self.plan, self.run_id, self.store, self.renderer = plan, run_id, job_store(plan), PodRenderer(plan)
        # What its objects are named by.
        self.name = plan.spec.name

    def of_hold(self, hold_id: str) -> Templates:
        """The same pods, with nothing in them that names this job."""
        held = copy.copy(self)
        held.name, held.run_id = layout.hold_name(hold_id), hold_id
        return held

    def task(self, role: RoleSpec) -> Object:
        """With no command yet, so that the pods of two roles can be compared."""
        is_own = role.name in self.plan.templates

        def launch(pod: Object) -> None:
            self._add_runtime(pod, with_home=not is_own)
            self._add_store(pod)
            for claim in input_claims(self.plan):
                pods.add_claim(pod, claim, f"{layout.CLAIMS_MOUNT}/{claim}", read_only=True)
            own_ip = {"name": "TFRUN_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
            pod["spec"]["containers"][0]["env"].append(own_ip)

        pod = self._finish(self.renderer.task_pod(role, self._labels(TASKS), launch))
        if trial := self.plan.spec.trial:
            _take_turns(pod, trial.lane, self.run_id)
        container = pod["spec"]["containers"][0]
        has_gpus = pods.gpu_resources(container) or "resourceClaims" in pod["spec"]
        if not has_gpus and not is_own:
            _hide_gpus(container)
        if has_gpus and (library := self.renderer.gpu_library(role)):
            container["env"] += pods.variables({layout.GPU_LIBRARY_VARIABLE: " ".join(library)})
        _give_time_to_save(pod, self.plan.spec.policy.grace_s)
        return pod

    def supervisor(self) -> Object:
        pod = self._own_pod(SUPERVISOR, needs_keys=bool(self.store and "claim" not in self.store))
        self._add_store(pod)
        pod["spec"]["hostname"] = layout.SUPERVISOR_HOST
        tasks = len(self.plan.spec.tasks)
        # Some clusters evict a pod that uses more than 1 GiB of disk without having asked for it.
        holds = self.store is None and sends_project(self.plan)
        disk = {pods.DISK: pods.quantity(self.plan.options.max_output_size + _RECORD_BYTES)} if holds else {}
        pod["spec"]["containers"][0]["resources"] = {
            "requests": {"cpu": "100m", "memory": f"{128 + tasks // 8}Mi", **disk},
            "limits": {"cpu": "1", "memory": f"{512 + tasks // 2}Mi", **disk},
        }
        return pod

    def verdict(self) -> Object:
        pod = self._own_pod(VERDICT, needs_keys=False)
        pod["spec"]["restartPolicy"] = "Never"
        pod["spec"]["containers"][0]["resources"] = copy.deepcopy(SMALL_RESOURCES)
        return pod

    def _own_pod(self, part: str, needs_keys: bool) -> Object:
        """A pod that runs only tfrun's code: the module `part` of `backends.kubernetes.pod`."""
        options, overlay, labels = self.plan.options, self.renderer.overlay, self._labels(part)
        pod = pods.base_pod(labels, options)
        self._add_runtime(pod, with_home=True)
        # All of a cluster's nodes may have GPUs, and their taint.
        if any(role.gpus for role in self.plan.spec.roles):
            pods.tolerate_gpus(pod)
        _hide_gpus(pod["spec"]["containers"][0])
        if needs_keys:
            pods.add_secrets(pod, options)
        role = self.plan.spec.roles[0].name
        template = self.plan.templates.get(role)
        if template:
            pod = _modelled_on(pod, pods.own_pod(template, role, labels, self.plan), needs_keys)
        selector = {
            **(template["spec"].get("nodeSelector", {}) if template else {}),
            **(options.node_selector or {}),
            **((overlay or {}).get("spec", {}).get("nodeSelector") or {}),
        }
        if any(label in selector for label in _PLATFORM_LABELS):
            pod["spec"]["nodeSelector"] = {label: selector[label] for label in _PLATFORM_LABELS if label in selector}
        pod = pods.with_overlay(pod, _shared_part(overlay, needs_keys)) if overlay else pod
        pod["metadata"]["labels"].update(labels)
        in_template = template and template["spec"]["containers"][0].get("image")
        self.renderer.set_image(pod, in_template or None, with_gpus=False)
        return self.with_command(self._finish(pod), part)

    def with_command(self, pod: Object, *arguments: str) -> Object:
        pod = copy.deepcopy(pod)
        command = runtime_command(self.plan.options.python, *arguments)
        pod["spec"]["containers"][0]["command"] = [pods.literal(word) for word in command]
        return pod

    def _labels(self, part: str) -> dict[str, str]:
        return marks.labels_of(self.name, self.run_id, part)

    def _add_runtime(self, pod: Object, with_home: bool) -> None:
        if with_home:
            pod["spec"]["containers"][0]["env"] += pods.variables(pods.home_variables(layout.HOME_DIR))
        source = {"secret": {"secretName": secret_name(self.name, self.run_id)}}
        pods.add_volume(pod, "tfrun-secret", source, layout.SECRET_DIR, True)
        pods.add_volume(pod, "tfrun-work", {"emptyDir": {}}, layout.WORK_DIR)

    def _add_store(self, pod: Object) -> None:
        if self.store and "claim" in self.store:
            pods.add_claim(pod, self.store["claim"], layout.STORE_MOUNT)

    def _finish(self, pod: Object) -> Object:
        pod["metadata"]["annotations"] = {**_NOT_TO_BE_MOVED, **pod["metadata"]["annotations"]}
        pod["spec"].update(restartPolicy="OnFailure", subdomain=self.name)
        pod["spec"]["containers"][0].pop("args", None)
        return pod


def supervisor_name(job: str) -> str:
    return f"{job}-{SUPERVISOR}"


def supervisor_service(run_id: str, port: int = layout.SUPERVISOR_PORT) -> Object:
    """The spec of the Service that `layout.supervisor_service` names."""
    selector = {marks.RUN_LABEL: run_id, marks.PART_LABEL: SUPERVISOR}
    return {"selector": selector, "ports": [{"name": "tcp-tfrun", "port": port}]}


def secret_name(job: str, run_id: str) -> str:
    """A kubelet caches an immutable Secret by its name, and would give a replacement the old job's code."""
    return f"{job}-tfrun-{run_id}"


def overridden(overlay: Object) -> list[str]:
    """The settings of a pod file that tfrun must decide itself."""
    container = pods.main_container(overlay)
    found = [key for key in ("command", "args", "workingDir") if container.get(key)]
    return found + [key for key in ("restartPolicy", "subdomain", "hostname") if overlay["spec"].get(key)]


def probe_warnings(pod: Object) -> list[str]:
    """Neither an agent nor a pod's status can tell the kubelet's SIGTERM after a failed probe from any other."""
    return [
        f"{probe}: each time it fails, the task restarts as if preempted, outside the limit on restarts. "
        "`kubectl describe pod` shows such failures."
        for probe in ("livenessProbe", "startupProbe")
        if pod["spec"]["containers"][0].get(probe)
    ]


def _modelled_on(supervisor: Object, task: Object, with_variables: bool) -> Object:
    """Give it a TFJob's task's user and cluster settings: the image's Python may be readable by no other user."""
    del supervisor["spec"]["securityContext"], supervisor["spec"]["containers"][0]["securityContext"]
    supervisor["spec"]["tolerations"] = []
    supervisor["spec"]["containers"][0].pop("envFrom", None)
    shared = _shared_part(task, with_variables)
    paths = [each for each in task["spec"]["containers"][0]["env"] if each["name"] in ("PATH", "LD_LIBRARY_PATH")]
    shared["spec"]["containers"][0].setdefault("env", paths)
    return pods.with_overlay(supervisor, shared)


def _take_turns(pod: Object, lane: str, run_id: str) -> None:
    """Have the scheduler keep a trial's pods back while another trial of its lane has any, on any node."""
    pod["metadata"]["labels"].update({_LANE_LABEL: lane, _TRIAL_LABEL: run_id})
    another = {"key": _TRIAL_LABEL, "operator": "NotIn", "values": [run_id]}
    selector = {"matchLabels": {_LANE_LABEL: lane}, "matchExpressions": [another]}
    apart = pod["spec"].setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    rules = apart.get(_REQUIRED, [])
    apart[_REQUIRED] = [*rules, {"labelSelector": selector, "topologyKey": "kubernetes.io/os"}]


def _give_time_to_save(pod: Object, grace_s: float) -> None:
    """The kubelet kills the agent with the script, so the agent kills the script earlier. A pod's own period stands."""
    own_s = pod["spec"].get("terminationGracePeriodSeconds")
    script_s = max(math.ceil(grace_s), _LEAST_GRACE_S)
    if own_s is None:
        pod["spec"]["terminationGracePeriodSeconds"] = script_s + _UPLOAD_S
    elif isinstance(own_s, int):
        script_s = own_s - min(_UPLOAD_S, own_s // 4)
    pod["spec"]["containers"][0]["env"] += pods.variables({layout.PREEMPTION_VARIABLE: str(script_s)})


def _hide_gpus(container: Object) -> None:
    # NVIDIA's images would otherwise see every GPU of the node without having asked for one.
    if all(variable["name"] != "NVIDIA_VISIBLE_DEVICES" for variable in container["env"]):
        container["env"] += pods.variables({"NVIDIA_VISIBLE_DEVICES": "void"})


def _shared_part(overlay: Object, with_variables: bool) -> Object:
    def only(source: Mapping[str, Any], keys: tuple[str, ...]) -> Object:
        return {key: source[key] for key in keys if key in source}

    container_keys = (*_SHARED_CONTAINER_KEYS, *(("env", "envFrom") if with_variables else ()))
    container = only(pods.main_container(overlay), container_keys)
    return {
        "metadata": overlay["metadata"],
        "spec": {**only(overlay["spec"], _SHARED_SPEC_KEYS), "containers": [container]},
    }
