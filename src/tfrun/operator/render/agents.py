"""The objects of a TFJob with agents: the same supervisor, agents and Secret as in a run with no operator."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import rendering, shipping, templates
from tfrun.config.backends import KUBERNETES
from tfrun.config.plan import Plan, make_plan
from tfrun.config.tfjob import model
from tfrun.config.tfjob.model import Object, own_container
from tfrun.config.tfjob.settings import as_layer
from tfrun.core.cluster import index_of
from tfrun.core.errors import BadInput
from tfrun.frameworks.tensorflow.cluster import EVALUATOR
from tfrun.kube import marks, pods, tfjobs
from tfrun.operator.reconcile.context import SUPERVISOR_TASK
from tfrun.operator.render.objects import Renderer, job_labels, made_up_template, owned
from tfrun.operator.spec.blueprint import Blueprint

FEED_CONTAINER = "status"
# The operator sees to these itself.
_NOT_THE_SUPERVISORS = ("queue", "label", "ttl", "timeout", "namespace")
# A plan must have a project. A TFJob sends none of it, and this one would hold nothing private.
_PROJECT = os.path.dirname(__file__)


def agent_plan(blueprint: Blueprint) -> Plan:
    """Raises BadInput for a job that agents cannot run."""
    job, choices = blueprint.job, blueprint.choices
    lead = 'with tfrun/agent: "true",'
    problems = [
        f"{lead} {role} needs `command:`, because an agent cannot see the image's entrypoint. Add it."
        for role, replica in blueprint.replicas.items()
        if replica.template and not own_container(replica.template).get("command")
    ]
    if job.dynamic_workers:
        problems.append(f"{lead} the number of workers is fixed. Remove that annotation, or enableDynamicWorker.")
    if problems:
        raise BadInput(*problems)
    layer = {name: value for name, value in as_layer(job).items() if name not in _NOT_THE_SUPERVISORS}
    # The blueprint has the tolerable problems, which must not end a job that is running.
    layer["tfjob"].update(suspend=False, problems=[])
    for role, replica in blueprint.replicas.items():
        template = replica.template or made_up_template(blueprint, [])
        layer["roles"][role]["replica"].update(template=template, problem=None)
    layer.update(backend=KUBERNETES, project=_PROJECT, log_format=choices.log_format, keep=0)
    try:
        plan = make_plan(layer, _PROJECT)
    except BadInput as error:
        raise BadInput(*(f"{lead} {problem}" for problem in error.problems)) from error
    base = replace(plan.spec.policy, hang_timeout_s=choices.hang_timeout, start_timeout_s=choices.start_timeout)
    if choices.group_restart:
        base = replace(base, restart_alone=(EVALUATOR,))
    # The plan's own warnings are about what a run with no operator leaves out.
    return replace(plan, spec=replace(plan.spec, policy=blueprint.policy(base)), warnings=list(blueprint.warnings))


def check(blueprint: Blueprint) -> list[str]:
    """Return warnings. Raises BadInput for a job that agents cannot run."""
    plan = agent_plan(blueprint)
    if problems := rendering.size_problems(plan, f"{plan.spec.name}-{max(plan.spec.counts, key=len)}"):
        raise BadInput(*problems)
    _payload(plan, "")
    written = (replica.template for replica in blueprint.replicas.values() if replica.template)
    return [said for template in written for said in templates.probe_warnings(template)] + [
        f"port {replica.port}: not honoured: agents choose the port, and give it in TF_CONFIG."
        for replica in blueprint.replicas.values()
        if replica.port != model.DEFAULT_PORT
    ]


def _payload(plan: Plan, run: str) -> rendering.Payload:
    return rendering.payload_of(plan, shipping.prepare(plan), run)


@dataclass
class AgentRenderer(Renderer):
    def prerequisites(self) -> list[Object]:
        labels = marks.labels_of(self._plan.spec.name, self.run, templates.SUPERVISOR)
        name = templates.secret_name(self.blueprint.job.name, self.run)
        return [owned(self.tfjob, "v1", "Secret", name, labels, immutable=True, data=self._payload.secret_data())]

    def service_names(self) -> list[str]:
        own = [layout.supervisor_service(self.run), self.blueprint.job.name]
        return list(dict.fromkeys([*own, *super().service_names()]))

    def service(self, name: str) -> Object:
        if name != layout.supervisor_service(self.run):
            return super().service(name)
        labels = job_labels(self.blueprint.job.name)
        return owned(self.tfjob, "v1", "Service", name, labels, spec=templates.supervisor_service(self.run))

    def pod(self, task: str, attempt: int) -> Object:
        if task != SUPERVISOR_TASK:
            return super().pod(task, attempt)
        template = self._pods.supervisor()
        command = [pods.literal(word) for word in templates.runtime_command(None, "status_feed")]
        own = {"name": FEED_CONTAINER, "command": command, "resources": templates.SMALL_RESOURCES}
        template["spec"]["containers"].append({**own_container(template), **own})
        # Upstream's clients find replicas by the job's name, and this is none.
        labels = {**template["metadata"]["labels"], tfjobs.OPERATOR_LABEL: tfjobs.OPERATOR_NAME}
        about = marks.write_about(self._payload.about)
        name, notes = tfjobs.supervisor_name(self.blueprint.job.name), {**template["metadata"]["annotations"], **about}
        return self.marked_pod(name, labels, notes, template["spec"], attempt)

    def template(self, role: str) -> Object:
        spec = next(each for each in self._plan.spec.roles if each.name == role)
        pod = self._pods.task(spec)
        # An agent takes its host to be GROUP-INDEX.JOB, which is then its pod's name.
        group = f"{self._plan.spec.name}-{role}"
        return self._pods.with_command(pod, "agent", group, f"{role}={spec.count}")

    def container(self, shared: Object, task: str) -> Object:
        return {**shared, "env": [*shared["env"], {"name": "JOB_COMPLETION_INDEX", "value": str(index_of(task))}]}

    @cached_property
    def _plan(self) -> Plan:
        return agent_plan(self.blueprint)

    @cached_property
    def _payload(self) -> rendering.Payload:
        return _payload(self._plan, self.run)

    @cached_property
    def _pods(self) -> templates.Templates:
        return templates.Templates(self._plan, self.run)
