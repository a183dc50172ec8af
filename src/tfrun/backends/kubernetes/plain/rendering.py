"""The objects of a `--no-agent` run: a pod a task, a headless Service, a Secret, and a ConfigMap that owns them."""

from __future__ import annotations

import contextlib
import math
import os
import posixpath
from dataclasses import dataclass, replace
from functools import partial

from tfrun.backends.base import Request
from tfrun.backends.describing import describe_tasks, with_warnings
from tfrun.backends.kubernetes.plain.bundle import (
    MAX_DATA_BYTES,
    PART,
    TASK_LABEL,
    About,
    Bundle,
    SecretData,
)
from tfrun.backends.kubernetes.plain.code import Code, add_code, payload_source
from tfrun.backends.kubernetes.plain.replay import never_restarting
from tfrun.backends.kubernetes.storage import locate
from tfrun.config.options import flag_of
from tfrun.config.plan import Plan
from tfrun.core.cluster import Cluster, build_cluster
from tfrun.core.errors import BadInput
from tfrun.core.job import PAYLOAD, RoleSpec
from tfrun.core.serialization import to_plain
from tfrun.core.units import format_bytes
from tfrun.kube import marks, pods
from tfrun.kube.client import Object
from tfrun.kube.renderer import PodRenderer
from tfrun.runtime.agent import launch
from tfrun.runtime.record.documents import OUTPUTS_DIR

PORT = 2222
_HOME_DIR, _OUTPUT_DIR = "/tfrun/home", "/tfrun/outputs"
_NEEDS_AGENT = {
    "pip": "Put the packages in the image",
    "requirements": "Put the packages in the image",
    "input": "Mount the data with --mount",
    "resume": "Have the script read the earlier job's folder through --mount",
    "queue": "Leave it out",
    "hang_timeout": "Use --timeout",
    "retry_errors": "Leave it out",
    "retry_on": "Leave it out",
    "tensorboard": "Leave it out",
}
_UNUSED = ("max_restarts", "pip_index", "max_output_size", "keep", "ttl", "lost_timeout")


@dataclass(frozen=True)
class _Run:
    """What the pods of a run share."""

    plan: Plan
    labels: dict[str, str]
    cluster: Cluster
    secret: SecretData
    code: Code
    # A claim and the outputs' folder in it.
    store: tuple[str, str] | None


def render(plan: Plan) -> Request:
    spec, name = plan.spec, plan.spec.name
    store = _store(plan)
    about = About(
        replace(spec, policy=never_restarting(spec.policy)),
        pods.CONTAINER,
        address=f"{{role}}-{{index}}.{name}:{PORT}",
        outputs=store and f"pvc://{store[0]}/{store[1]}",
    )
    addresses = {task: about.address_of(task) for task in spec.tasks}
    problems = _problems(plan, store) + plan.framework.size_problems(spec.counts, max(addresses.values(), key=len))
    if problems:
        raise BadInput(*problems)
    run_id, secret = os.urandom(6).hex(), SecretData(name)
    labels = {**(plan.options.label or {}), **marks.labels_of(name, run_id, PART)}
    cluster = build_cluster(
        spec.counts, plan.framework.cluster_roles(spec.counts, spec.evaluator_in_cluster), addresses
    )
    run = _Run(plan, labels, cluster, secret, add_code(plan, secret), store)
    renderer = PodRenderer(plan)
    task_pods = [_pod(run, renderer, role, task) for task, role in spec.tasks.items()]
    if secret.size_bytes > MAX_DATA_BYTES:
        raise BadInput(
            f"the code and variables take {format_bytes(secret.size_bytes)}, and the Secret that carries them holds "
            f"{format_bytes(MAX_DATA_BYTES)}. Put large ones in the image or on a --mount, or leave --no-agent out."
        )
    peers = pods.headless({marks.RUN_LABEL: run_id})
    owned = [*secret.objects(labels), pods.new_object("Service", name, labels, spec=peers), *task_pods]
    warnings = _warnings(run)
    about = replace(about, job=with_warnings(about.job, plan, warnings))
    bundle = Bundle.of(about, pods.new_object("ConfigMap", name, labels), owned, plan.options.open_port or ())
    manner = "as plain pods, with no restarts"
    return Request(plan, "on Kubernetes", describe_tasks(spec), bundle.preview(), bundle, warnings, manner=manner)


def _pod(run: _Run, renderer: PodRenderer, role: RoleSpec, task: str) -> Object:
    name = run.plan.spec.name
    pod = renderer.task_pod(role, {**run.labels, TASK_LABEL: task}, partial(_launch, run, role, task))
    # A pod file may change anything but these.
    pod["spec"].update(restartPolicy="Never", hostname=task, subdomain=name)
    return {"apiVersion": "v1", "kind": "Pod", **pod, "metadata": {**pod["metadata"], "name": f"{name}-{task}"}}


def _launch(run: _Run, role: RoleSpec, task: str, pod: Object) -> None:
    plan, policy = run.plan, run.plan.spec.policy
    # As process 1, a script would ignore SIGTERM and leave its children unreaped.
    pod["spec"].update(shareProcessNamespace=True, terminationGracePeriodSeconds=math.ceil(policy.grace_s))
    if policy.timeout_s:
        pod["spec"]["activeDeadlineSeconds"] = math.ceil(policy.timeout_s)
    pods.add_volume(pod, "home", {"emptyDir": {}}, _HOME_DIR)
    if run.store:
        # The kubelet makes a subPath that is not there yet.
        pods.add_claim(pod, run.store[0], _OUTPUT_DIR)
        pod["spec"]["containers"][0]["volumeMounts"][-1]["subPath"] = run.store[1]
    else:
        pods.add_volume(pod, "outputs", {"emptyDir": {}}, _OUTPUT_DIR)
    run.code.mount(pod)
    assignment = launch.assignment_of(plan.spec, task)
    # Plain pods have no hook, so they need none of its variables.
    assignment.update({"program": to_plain(run.code.in_pod(role.program)), "keras_patch": True, "gpus": None})
    python = plan.options.python or "python"
    if role.program.kind == PAYLOAD:
        command = [python, "-c", payload_source(role.program)]
    else:
        command = launch.command_line(assignment, run.cluster, python)
    own = {**pods.home_variables(_HOME_DIR), "TFRUN_OUTPUT_DIR": _OUTPUT_DIR}
    # So that the framework's defaults do not replace them.
    own.update(plan.framework.thread_variables(role.threads(role.cpus)) if role.cpus and role.procs > 1 else {})
    env = launch.environment(own, assignment, run.cluster, 1, [plan.spec.name])
    container = pod["spec"]["containers"][0]
    container["command"] = [pods.literal(word) for word in command]
    container["env"] = [
        *(each for each in container["env"] if each["name"] not in env),
        *pods.variables({key: value for key, value in env.items() if key not in role.env}),
        *(run.secret.variable(key, env[key]) for key in role.env),
    ]


def _store(plan: Plan) -> tuple[str, str] | None:
    """The claim and the outputs' folder in it. None for any other store, which `_problems` then refuses."""
    with contextlib.suppress(BadInput):
        place = locate("--store", plan.options.store or "")
        if "claim" in place:
            return place["claim"], posixpath.join(place["path"], plan.spec.name, OUTPUTS_DIR)
    return None


def _problems(plan: Plan, store: tuple[str, str] | None) -> list[str]:
    problems = [
        f"{flag_of(option)} needs an agent in each pod. {instead}, or leave --no-agent out."
        for option, instead in _NEEDS_AGENT.items()
        if plan.settings.get(option)
    ]
    if plan.options.store and not store:
        problems.append(
            f"--store: plain pods cannot use {plan.options.store}. Write it like pvc://NAME/path, or leave "
            "--no-agent out."
        )
    if any(role.procs > 1 and not role.own_launcher for role in plan.spec.roles):
        problems.append(
            "several processes a task need an agent. Run the script with torchrun, or leave --no-agent out."
        )
    if plan.call is not None:
        problems.append("a function needs an agent in each pod. Run it from a script, or leave no_agent out.")
    return problems


def _warnings(run: _Run) -> list[str]:
    unused = [flag_of(option) for option in _UNUSED if run.plan.settings.get(option)]
    warnings = [
        unused and f"plain pods have no use for {', '.join(unused)}.",
        run.code.warning,
        not run.store and "with --no-agent and no --store pvc://NAME/path, outputs are lost when the pods end.",
    ]
    return [warning for warning in warnings if isinstance(warning, str) and warning]
