"""An ordinary job as a TFJob."""

from __future__ import annotations

import math
import os
from collections.abc import Callable

from tfrun.config.options import JOB_OPTIONS, flag_of
from tfrun.config.plan import Plan, name_from, name_stem
from tfrun.config.tfjob import model
from tfrun.config.tfjob.annotations import AS_TYPED, EVALUATOR_IN_CLUSTER, KERAS_PATCH, RETRY_ON
from tfrun.config.tfjob.model import Object, Replica, TFJob
from tfrun.config.tfjob.to_manifest import STOCK_PS
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.job import MODULE, PAYLOAD, SCRIPT, RoleSpec
from tfrun.frameworks.tensorflow.cluster import CHIEF, EVALUATOR, MASTER, PS, cluster_roles
from tfrun.runtime.agent.launch import FOLDER_PLACEHOLDER

_CARRIED = (
    *("args", "file", "profile", "name", "stock_ps", "env", "env_file", "project"),
    *("max_restarts", "retry_errors", "timeout"),
    *("backend", "image", "registry", "namespace", "queue", "mount", "secret", "service_account", "pull_secret"),
    *("node_selector", "toleration", "priority_class", "label", "annotation", "pod_file", "ttl"),
    *("evaluator_in_cluster", "no_keras_patch", "retry_on", "framework", "procs", "disk"),
)


def tfjob_of(plan: Plan, file: str, finish_pod: Callable[[Object, RoleSpec], Object]) -> TFJob:
    """`finish_pod` adds the image and what options say of a pod, which the layer above knows how to do."""
    job = TFJob(file)
    labels = {**(plan.options.label or {}), **({model.QUEUE_LABEL: plan.options.queue} if plan.options.queue else {})}
    name = plan.options.name or name_stem(plan.spec.roles[0].program)
    metadata = {"name": name_from(name) if not name.replace("-", "").isalnum() or not name.islower() else name}
    if metadata["name"] != name:
        job.warnings.append(f"{file}: Kubernetes cannot use the name {name}, so it is {metadata['name']}.")
    marks = {"namespace": plan.options.namespace, "labels": labels, "annotations": _annotations(plan)}
    job.metadata = {**metadata, **{key: value for key, value in marks.items() if value}}
    job.run_policy = {"backoffLimit": plan.options.max_restarts, "cleanPodPolicy": "Running"}
    for key, option in (("activeDeadlineSeconds", "timeout"), ("ttlSecondsAfterFinished", "ttl")):
        if plan.settings.get(option):
            job.run_policy[key] = math.ceil(plan.settings[option])
    job.all_workers = not {CHIEF, MASTER} & set(plan.spec.counts)
    restart = model.ON_FAILURE if plan.options.retry_errors else model.EXIT_CODE
    for role in plan.spec.roles:
        if role.name != TENSORBOARD:
            template = finish_pod({"metadata": {}, "spec": {"containers": [_container(plan, role)]}}, role)
            job.replicas.append(Replica(role.name, role.count, restart, model.DEFAULT_PORT, template, file))
    job.warnings += [f"{file}: {said}" for said in _not_carried(plan)]
    return job


def _annotations(plan: Plan) -> dict[str, str]:
    """Only where tfrun would otherwise run the TFJob differently from the job."""
    spec, found = plan.spec, {}
    is_listed = EVALUATOR in cluster_roles(spec.counts, spec.evaluator_in_cluster)
    if EVALUATOR in spec.counts and (not is_listed or PS in spec.counts):
        found[EVALUATOR_IN_CLUSTER] = str(is_listed).lower()
    if not spec.keras_patch:
        found[KERAS_PATCH] = "false"
    if plan.options.retry_on:
        found[RETRY_ON] = ",".join(map(str, plan.options.retry_on))
    for name, key in AS_TYPED.items():
        if name in plan.settings:
            value = plan.settings[name]
            found[key] = "none" if value is None else value if isinstance(value, str) else f"{value:.15g}s"
    return found


def _container(plan: Plan, role: RoleSpec) -> Object:
    program = role.program
    if program.kind == PAYLOAD:
        words = list(STOCK_PS)
    elif program.kind == SCRIPT:
        words = ["python", os.path.relpath(program.target, plan.options.project), *program.args]
    else:
        words = [*(["python", "-m"] if program.kind == MODULE else []), program.target, *program.args]
    env = [{"name": name, "value": _literal(value)} for name, value in role.env.items()]
    return {"name": model.CONTAINER, "image": plan.options.image, "command": list(map(_literal, words)), "env": env}


def _literal(text: str) -> str:
    return text.replace("$", "$$") if "$(" in text or "$$" in text else text


def _is_changed(plan: Plan, name: str) -> bool:
    """Whether the option is set, or is turned off where it has a default."""
    return bool(plan.settings[name] or JOB_OPTIONS[name].default)


def _not_carried(plan: Plan) -> list[str]:
    changed = [name for name in plan.settings if name in JOB_OPTIONS and _is_changed(plan, name)]
    lost = [flag_of(name) for name in JOB_OPTIONS if name in changed and name not in (*_CARRIED, *AS_TYPED)]
    said = [f"not carried, since a TFJob has no such setting: {', '.join(lost)}."] if lost else []
    if any(role.program.kind in (SCRIPT, MODULE) for role in plan.spec.roles):
        said.append("the code is not carried. Build an image that has it in its working folder, and name it with -i.")
    if any(FOLDER_PLACEHOLDER.search(word) for role in plan.spec.roles for word in role.program.args):
        said.append("an operator does not fill in {output_dir} or {input_dir}. Write a path on a volume in its place.")
    if any(role.env for role in plan.spec.roles):
        said.append("variables are written in plain text. Keep any secret in a Secret, and name that with --secret.")
    if {CHIEF, MASTER} & set(plan.spec.counts) and PS not in plan.spec.counts:
        said.append("a TFJob ends when its chief does, and does not wait for the workers.")
    if plan.spec.keras_patch and len(plan.spec.tasks) > 1:
        said.append('an operator patches Keras 3 only if it is that of tfrun, with the annotation tfrun/agent: "true".')
    said.append("an operator sets only TF_CONFIG, not TFRUN_OUTPUT_DIR and the rest, and restarts each pod alone.")
    return said
