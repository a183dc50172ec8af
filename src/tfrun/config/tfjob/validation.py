"""The rules of a TFJob that has been read, for `run`, `check` and the operator alike."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfrun.config.tfjob.model import Replica, TFJob, placed
from tfrun.core.cluster import MAX_TASKS, index_of, role_of
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER, TRAINERS

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
OWN_MANAGER, KUEUE_MANAGER = "kubeflow.org/training-operator", "kueue.x-k8s.io/multikueue"
_LONGEST_NAME = 63


def role_problems(counts: Mapping[str, int], decider: str | None) -> list[str]:
    """Why no job with these roles could run, with or without the operator."""
    problems = []
    if not any(role in counts for role in TRAINERS) and not decider:
        problems.append("it has no Chief, Master or Worker, so it could never succeed. Add one.")
    if CHIEF in counts and MASTER in counts:
        problems.append("it has both a Chief and a Master, which are two names for one role. Keep the Chief.")
    if sum(counts.values()) > MAX_TASKS:
        problems.append(f"it has {sum(counts.values())} replicas, over the limit of {MAX_TASKS}. Use fewer.")
    if decider and index_of(decider) >= counts.get(role_of(decider), 0):
        problems.append(f"terminationPolicy: it names {decider}, and the job has no such replica. Name another.")
    return problems


def operator_problems(job: TFJob) -> list[str]:
    """`role_problems`, and what only the operator refuses, since it names objects after the job and has no flags."""
    problems = [placed(job.place, problem) for problem in role_problems(job.counts, job.decider)]
    if not re.fullmatch(DNS_LABEL, job.name) or job.name[0].isdigit():
        problems.append(
            placed(job.place, f"{job.name} cannot start a service's name. Begin with a letter, and use no dots.")
        )
    if (manager := job.run_policy.get("managedBy", OWN_MANAGER)) not in (OWN_MANAGER, KUEUE_MANAGER):
        problems.append(f"{job.at('managedBy')}: {manager} is not known. Use {OWN_MANAGER} or {KUEUE_MANAGER}.")
    if job.tensorboard is not None and not job.tensorboard.get("logDir"):
        problems.append(
            f"{job.at('tensorboard')}: it has no logDir. Add the folder that the job writes its summaries to."
        )
    for replica in (replica for replica in job.replicas if replica.count):
        problems += [placed(replica.place, problem) for problem in _replica_problems(job, replica)]
    return problems


def _replica_problems(job: TFJob, replica: Replica) -> list[str]:
    role, problems = replica.role, []
    longest = f"{job.name}-{role}-{replica.count - 1}"
    if not re.fullmatch(DNS_LABEL, role):
        problems.append(f"{role!r} cannot be part of a pod's name. Use Chief, Worker, PS or Evaluator.")
    elif len(longest) > _LONGEST_NAME:
        problems.append(
            f"the service {longest} would have a name of {len(longest)} characters, and {_LONGEST_NAME} is the most. "
            f"Shorten the job's name by {len(longest) - _LONGEST_NAME}."
        )
    for container in replica.template["spec"]["containers"] if replica.template else ():
        if not container.get("image"):
            problems.append(f"the container {container.get('name')} of {role} has no image. Add `image:` to it.")
    return problems
