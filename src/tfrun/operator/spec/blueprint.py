"""A TFJob as the operator runs it: read, checked, and with its policies as data for the lifecycle."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from tfrun.config.commands import masked
from tfrun.config.tfjob import model, policies, validation
from tfrun.config.tfjob.model import Object, Replica, TFJob, own_container
from tfrun.config.tfjob.reader import read_tfjob
from tfrun.config.tfjob.variables import command_words
from tfrun.core import causes
from tfrun.core.cluster import role_of
from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND, JobSpec, Program, RoleSpec
from tfrun.core.policy import RESTART_FREE, Policy, Rule, default_policy
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.frameworks.tensorflow.cluster import EVALUATOR, PS, TENSORFLOW_ROLES, TRAINERS
from tfrun.operator.render.hosts import Hosts
from tfrun.operator.settings import Settings
from tfrun.operator.spec.job_annotations import Choices, read_choices

UNLIMITED = 2**31


@dataclass(frozen=True)
class Blueprint:
    job: TFJob
    choices: Choices
    settings: Settings
    # Annotations that could not be read, and containers that had to be guessed. They keep a job from starting,
    # but never end one that runs.
    tolerable_problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The fields of `choices` whose annotations could not be read.
    unreadable_choices: frozenset[str] = frozenset()

    @cached_property
    def replicas(self) -> dict[str, Replica]:
        return {replica.role: replica for replica in self.job.replicas if replica.count}

    @cached_property
    def hosts(self) -> Hosts:
        return Hosts(self.job, self.choices, self.settings.cluster_domain)

    @cached_property
    def spec(self) -> JobSpec:
        # What a task runs is in its template.
        roles = (
            RoleSpec(role, replica.count, Program(COMMAND, ""), memory_bytes=_memory_limit(replica))
            for role, replica in self.replicas.items()
        )
        counts, together = self.job.counts, self.choices.group_restart
        # A TFJob may restart without limit, and in new pods, so its delay lasts as long as the kubelet's does.
        own = default_policy(TENSORFLOW, counts, retry_on=self.choices.retry_on, healthy_s=600.0)
        base = replace(
            own,
            bystanders=(),
            rules=(
                Rule(RESTART_FREE, (causes.PREEMPTED, causes.LOST)),
                *(rule for rule in own.rules if rule.exit_codes),
            ),
            restart_alone=(EVALUATOR,) if together else tuple(counts),
            collective=TRAINERS if together and PS not in counts else (),
            barrier=False,
            timeout_s=self.job.run_policy.get("activeDeadlineSeconds"),
            timeout_counts_waiting=True,
            start_timeout_s=self.choices.start_timeout,
            # Pods are lost one at a time, so the more there are the more losses must be allowed.
            max_free_restarts=Policy.max_free_restarts * (1 if together else sum(counts.values())),
        )
        return JobSpec(
            self.job.name, tuple(roles), self.policy(base), command=_command(self.job), warnings=tuple(self.warnings)
        )

    def policy(self, base: Policy) -> Policy:
        job, choices = self.job, self.choices
        limited = replace(
            base,
            max_restarts=job.run_policy.get("backoffLimit", UNLIMITED),
            tolerated_failures=choices.tolerated_failures,
            evaluator_timeout_s=choices.evaluator_timeout,
            linger_s=choices.linger,
        )
        restarts = {role: replica.restart for role, replica in self.replicas.items()}
        deciders = policies.deciders(job.counts, job.all_workers, job.decider)
        return policies.tfjob_policy(limited, restarts, deciders)

    def pod_restart_policy(self, role: str) -> str:
        """The kubelet restarts a container alone and whatever its exit code, so it may only where that is wanted."""
        restart = self.replicas[role].restart
        in_place = restart not in (model.EXIT_CODE, model.ON_SIGNAL) and role in self.spec.policy.restart_alone
        return restart if in_place else model.NEVER


def read_job(tfjob: Object) -> TFJob:
    """Raises BadInput."""
    spec = tfjob.get("spec")
    if isinstance(spec, dict):
        # The CRD fills these in, even beside the same key in another letter case.
        spec = {key: value for key, value in spec.items() if value or key not in ("runPolicy", "tfReplicaSpecs")}
    try:
        return read_tfjob({**tfjob, "spec": spec, "status": None}, "")
    except RecursionError as error:
        raise BadInput("its spec nests too deeply. Flatten it.") from error


def read_blueprint(tfjob: Object, settings: Settings) -> Blueprint:
    """Raises BadInput with all that keeps the job from being run."""
    job = read_job(tfjob)
    job.tf_image = job.tf_image or settings.tf_image
    choices, unreadable, warnings = read_choices(job, settings)
    tolerable_problems = [*unreadable.values(), *job.unclear_containers]
    warnings = [*job.warnings, *warnings, *_warnings(job)]
    blueprint = Blueprint(job, choices, settings, tolerable_problems, warnings, frozenset(unreadable))
    problems = validation.operator_problems(job) or blueprint.hosts.problems()
    if problems:
        raise BadInput(*problems, *tolerable_problems)
    return blueprint


def is_managed_elsewhere(tfjob: Object) -> bool:
    spec = tfjob.get("spec")
    holders = (spec, spec.get("runPolicy")) if isinstance(spec, dict) else ()
    return any(isinstance(holder, dict) and holder.get("managedBy") == validation.KUEUE_MANAGER for holder in holders)


def _warnings(job: TFJob) -> list[str]:
    warnings = [
        f"TensorFlow has no role {role}, and may refuse it." for role in job.counts if role not in TENSORFLOW_ROLES
    ]
    deciding = {role_of(name) or name for name in policies.deciders(job.counts, job.all_workers, job.decider)}
    for replica in job.replicas:
        if replica.restart == model.ALWAYS and replica.role in deciding:
            warnings.append(f"restartPolicy: with Always, {replica.role} runs again when it succeeds. Use OnFailure.")
    return warnings


def _command(job: TFJob) -> tuple[str, ...]:
    """That of the chief, or else the workers. It is empty where the image's entrypoint decides."""
    templates = {replica.role: replica.template for replica in job.replicas if replica.count}
    container = next((own_container(found) for role in TRAINERS if (found := templates.get(role))), {})
    variables = [(each["name"], each.get("value", "")) for each in container.get("env", ())]
    return masked(command_words(container), variables) if container.get("command") else ()


def _memory_limit(replica: Replica) -> int | None:
    return model.memory_limit(own_container(replica.template)) if replica.template else None
