"""Sharing this machine's GPUs and cores among a job's tasks."""

from __future__ import annotations

import os

from tfrun.config import gpus
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.errors import BadInput
from tfrun.core.job import JobSpec
from tfrun.core.units import plural
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.processes import usable_cores


def share_out(spec: JobSpec) -> tuple[dict[str, dict[str, str]], str]:
    """Return each task's variables, and what the opening line says of GPUs beyond what the roles asked for."""
    chosen, pool = gpus.chosen(spec.roles), gpus.available(spec.roles)
    counts, remark = _gpu_counts(spec, len(pool))
    threads = _thread_counts(spec)
    variables = {}
    for task, role in spec.tasks.items():
        own, pool = pool[: counts[role.name]], pool[counts[role.name] :]
        defaults = FRAMEWORKS[spec.framework].thread_variables(threads[role.name])
        if own and chosen is None:
            defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order in which nvidia-smi counts
        variables[task] = {name: value for name, value in defaults.items() if name not in os.environ}
        variables[task][gpus.VISIBLE] = ",".join(own)
    return variables, remark


def _gpu_counts(spec: JobSpec, available: int) -> tuple[dict[str, int], str]:
    counts = {role.name: role.gpus or 0 for role in spec.roles}
    if any(role.gpus is not None for role in spec.roles):
        wanted = sum(counts[role.name] * role.count for role in spec.roles)
        if wanted > available:
            raise BadInput(
                f"--gpus: the job needs {plural(wanted, 'GPU')}, and this machine shows {available}. "
                "Each task gets its own, so use fewer tasks or a lower --gpus. With --gpus 0 it runs on the CPU."
            )
        return counts, "" if wanted else "CPU only"
    trainers = sum(spec.counts.get(role, 0) for role in spec.policy.trainers)
    if available == 0:
        return counts, "CPU only"
    if available < trainers:
        return counts, f"CPU only ({plural(available, 'GPU')} cannot be shared among {trainers} tasks)"
    each = available // trainers
    counts.update({role: each for role in spec.policy.trainers if role in counts})
    if available > each * trainers:
        counts.update({role: 1 for role in spec.policy.followers if role in counts})
    return counts, f"{plural(each, 'GPU')} for each task that trains"


def _thread_counts(spec: JobSpec) -> dict[str, int]:
    cores = usable_cores()
    claimed = sum(role.cpus * role.count for role in spec.roles if role.cpus)
    others = sum(role.count for role in spec.roles if not role.cpus and role.name != TENSORBOARD)
    share = max(int((cores - claimed) // max(others, 1)), 1)
    return {role.name: role.threads(role.cpus or share) for role in spec.roles}
