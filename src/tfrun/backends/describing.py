"""What every backend's `render` adds in the same way: the job's warnings, its shape in words, and the variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfrun.config.commands import without_url_passwords
from tfrun.config.plan import Plan
from tfrun.core.cluster import TENSORBOARD, WORKER, build_cluster
from tfrun.core.job import JobSpec, RoleSpec
from tfrun.core.units import format_bytes, plural
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.frameworks.tensorflow.cluster import EVALUATOR, PS, cluster_roles, tf_config
from tfrun.runtime.agent import launch

# Every task's TF_CONFIG lists every task, so a whole listing would grow with the square of their number.
_MOST_LISTED = 16
_MORE = "..."


def with_warnings(spec: JobSpec, plan: Plan, own: Sequence[str] = ()) -> JobSpec:
    """The spec to submit, which keeps the plan's warnings and the backend's `own` for the job's status."""
    return replace(spec, warnings=tuple(dict.fromkeys(map(without_url_passwords, (*plan.warnings, *own)))))


def preview_variables(spec: JobSpec, address_of: Callable[[str], str]) -> dict[str, object]:
    """What tells each task of its peers, as keys of a preview."""
    if spec.framework == TENSORFLOW.name:
        return {"TF_CONFIG": _preview_tf_config(spec, address_of)}
    framework = FRAMEWORKS[spec.framework]
    roles = framework.cluster_roles(spec.counts, None)
    cluster = build_cluster(spec.counts, roles, {task: address_of(task) for task in spec.tasks})
    tasks = [task for role in spec.roles if role.name in roles for task in _sample(role) if task != _MORE]

    def variables(task: str) -> dict[str, str]:
        assignment = launch.assignment_of(spec, task)
        ours = framework.variables(launch.member_of(assignment, cluster, 1))
        return {name: assignment["env"].get(name, value) for name, value in ours.items()}

    return {"framework": spec.framework, "variables": {task: variables(task) for task in tasks}}


def _preview_tf_config(spec: JobSpec, address_of: Callable[[str], str]) -> dict[str, str]:
    """Each task's TF_CONFIG. Of a large role only the first tasks and the last are given, and listed."""
    listed = cluster_roles(spec.counts, spec.evaluator_in_cluster)
    tasks = {role.name: _sample(role) for role in spec.roles if role.name != TENSORBOARD}
    cluster = {role: [task if task == _MORE else address_of(task) for task in tasks[role]] for role in listed}
    return {task: tf_config(cluster, task) for own in tasks.values() for task in own if task != _MORE}


def _sample(role: RoleSpec) -> list[str]:
    tasks = role.tasks
    return tasks if len(tasks) <= _MOST_LISTED else [*tasks[:2], _MORE, tasks[-1]]


def describe_tasks(spec: JobSpec) -> str:
    return ", ".join(_count(role) + _resources(role) for role in spec.roles)


def _count(role: RoleSpec) -> str:
    if role.name == TENSORBOARD:
        return "TensorBoard"
    return plural(role.count, WORKER) if role.name == WORKER else f"{role.count} {role.name}"


def _resources(role: RoleSpec) -> str:
    parts = [plural(role.cpus, "CPU")] if role.cpus else []
    parts += [format_bytes(role.memory_bytes)] if role.memory_bytes else []
    parts += [plural(role.gpus, "GPU")] if role.gpus else []
    parts += [f"{role.procs} processes"] if role.procs > 1 and not role.own_launcher else []
    return f" ({', '.join(parts)}{' each' if role.count > 1 else ''})" if parts else ""


def unshared_outputs_warnings(plan: Plan, fix: str) -> list[str]:
    """Warn of the roles and libraries that need a shared folder, in a job whose tasks each have their own."""
    if {PS, EVALUATOR} & set(plan.spec.counts):
        needs = "Parameter servers that save checkpoints there, and an evaluator that reads them, need"
    elif plan.saves_together and sum(plan.spec.counts.get(role, 0) for role in plan.spec.policy.trainers) > 1:
        needs = f"Each saves a part of a checkpoint with {plan.saves_together}, which needs"
    else:
        return []
    return [f"each task has its own copy of TFRUN_OUTPUT_DIR. {needs} one shared folder: {fix}."]
