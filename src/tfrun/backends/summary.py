"""The words for a job's shape, for the line that opens a run."""

from __future__ import annotations

from tfrun.core.cluster import TENSORBOARD, WORKER
from tfrun.core.job import JobSpec, RoleSpec
from tfrun.core.units import format_bytes, plural


def describe_tasks(spec: JobSpec) -> str:
    return ", ".join(_count(role) + _resources(role) for role in spec.roles)


def _count(role: RoleSpec) -> str:
    if role.name == TENSORBOARD:
        return "TensorBoard"
    return plural(role.count, WORKER) if role.name == WORKER else f"{role.count} {role.name}"


def _resources(role: RoleSpec) -> str:
    parts = []
    if role.cpus:
        parts.append(plural(role.cpus, "CPU"))
    if role.memory_bytes:
        parts.append(format_bytes(role.memory_bytes))
    if role.gpus:
        parts.append(plural(role.gpus, "GPU"))
    return f" ({', '.join(parts)}{' each' if role.count > 1 else ''})" if parts else ""
