"""The plan for running a TFJob with no operator, on this machine or as a supervised job."""

from __future__ import annotations

import copy
import re
from dataclasses import replace
from typing import Any

from tfrun.config.frameworks import takes_ranks
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan, kind_of, name_from, plan_job, with_suffix
from tfrun.config.tfjob import obstacles, policies
from tfrun.config.tfjob.annotations import LINGER
from tfrun.config.tfjob.model import GPU, NEVER, ON_SIGNAL, Object, memory_limit, own_container
from tfrun.config.tfjob.peers import renamed_variables
from tfrun.config.tfjob.processes import process_variables
from tfrun.config.tfjob.variables import Variables, command_words, references, resolve
from tfrun.core.cluster import WORKER, task_name
from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND
from tfrun.runtime.agent.launch import EXPANDED, REFERENCE, expand

_USED_HERE = ("name", "command", "args", "env", "containers")


def plan_tfjob(settings: Layer, cwd: str) -> Plan:
    """Spell the TFJob out as the settings of an ordinary job, plan that, and give it the TFJob's policy."""
    about, counts = settings["tfjob"], obstacles.counts_of(settings)
    in_pod = kind_of(settings).runs_images
    problems = obstacles.obstacles(settings, in_pod)
    if in_pod and settings.get("no_agent"):
        problems.append("--no-agent: a manifest's job runs only under agents. Leave the flag out.")
    if problems:
        raise BadInput(*problems)
    ordinary = {name: value for name, value in settings.items() if in_pod or name not in about["on_cluster"]}
    ordinary["framework"] = obstacles.framework_of(settings).name
    named = {**settings, "name": ordinary.setdefault("name", with_suffix(name_from(about["stem"])))}
    ordinary["roles"] = {**settings["roles"], **{role: _role(named, role, in_pod) for role in counts}}
    task_env: dict[str, dict[str, str]] = {}
    for role in () if in_pod else counts:
        ordinary["roles"][role]["env"], own = _split_variables(named, role)
        task_env.update(own)
    for role in counts if obstacles.framework_of(settings).has_ranks else ():
        spelled = ordinary["roles"][role]
        if not takes_ranks(settings, (spelled.get("program") or settings["program"])["kind"]):
            counted = process_variables(settings, obstacles.container_of(settings, role), in_pod)
            spelled["env"] = {**counted, **spelled["env"]}
    if about["backoff_limit"] is not None:
        ordinary.setdefault("max_restarts", about["backoff_limit"])
    plan = plan_job(ordinary, cwd)
    replicas = {role: obstacles.replica_of(settings, role) for role in counts}
    restarts = {role: replica["restart"] for role, replica in replicas.items()}
    # Settings that format 1 stored have the manifest's own word.
    restarts.update({role: ON_SIGNAL for role, restart in restarts.items() if about["listed"] and restart != NEVER})
    policy = policies.tfjob_policy(
        replace(plan.spec.policy, linger_s=about.get(LINGER, policies.default_linger_s(counts))),
        restarts,
        policies.deciders(counts, about["all_workers"], obstacles.decider_of(settings)),
        keep_crashes=bool(settings.get("max_restarts") or settings.get("retry_errors")),
    )
    templates = {role: _template(settings, role) if in_pod else each["template"] for role, each in replicas.items()}
    warnings = [*about["warnings"], *obstacles.peer_warnings(settings), *plan.warnings]
    warnings += [] if in_pod else [_left_out_here(settings, templates)]
    return Plan(
        replace(plan.spec, policy=policy),
        settings,
        cwd,
        warnings,
        templates=templates,
        task_env=task_env,
        is_framework_known="framework" in settings,
    )


def _template(settings: Layer, role: str) -> Object:
    template: Object = copy.deepcopy(obstacles.replica_of(settings, role)["template"])
    if renamed := renamed_variables(obstacles.container_of(settings, role)):
        own_container(template)["env"] += renamed
    return template


def _role(settings: Layer, role: str, in_pod: bool) -> Layer:
    own, container = dict(settings["roles"][role]), obstacles.container_of(settings, role)
    variables, framework = obstacles.variables_of(settings, role, in_pod), obstacles.framework_of(settings)
    own["env"] = variables.known
    if in_pod:
        # The pod has its own already. Only what an option changes need travel beside it.
        as_written = resolve(own_container(obstacles.replica_of(settings, role)["template"]), {}).known
        if "peers" in settings["tfjob"]:
            # The agent drops the pod's values for these.
            as_written = {name: as_written[name] for name in as_written.keys() - set(framework.variable_names)}
        own["env"] = {name: value for name, value in variables.known.items() if as_written.get(name) != value}
        own["env"].update(obstacles.given_variables(settings, role))
        if framework.has_ranks and (gpus := _gpus(container)):
            own.setdefault("gpus", gpus)
        if memory := memory_limit(container):
            own.setdefault("memory", memory)
    # `--gpus 0` names only the trainers, and means the whole job.
    elif settings["roles"].get(WORKER, {}).get("gpus") != 0 and (gpus := _gpus(container)):
        own.setdefault("gpus", gpus)
    if not obstacles.has_other_program(settings, role):
        own.pop("args", None)
        own["program"] = _program(command_words(container), variables)
    return own


def _gpus(container: Object) -> int:
    resources = container.get("resources", {})
    amount = {**resources.get("requests", {}), **resources.get("limits", {})}.get(GPU, "")
    return int(amount) if re.fullmatch(r"[0-9]{1,6}", amount) else 0


def _split_variables(settings: Layer, role: str) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Outside pods: the variables that a role's tasks share, and for each task those that differ."""
    count = settings["roles"][role]["count"]
    values = [obstacles.variables_of(settings, role, False, index).known for index in range(count)]
    shared = {name: value for name, value in values[0].items() if all(each[name] == value for each in values)}
    own = {
        task_name(role, index): {name: value for name, value in each.items() if name not in shared}
        for index, each in enumerate(values)
    }
    return shared, {task: variables for task, variables in own.items() if variables}


def _program(words: list[str], variables: Variables) -> dict[str, Any]:
    """The agent fills in references, since some values exist only in the pod and others should not be shown."""
    names = {*variables.known, *variables.late}
    if any(name in names for word in words for name in references(word)):
        # Any other is escaped: the kubelet would not look in the image's variables, or the caller's.
        kind = EXPANDED
        words = [REFERENCE.sub(lambda m: "$" + m[0] if m[1] and m[1] not in names else m[0], word) for word in words]
    else:
        kind, words = COMMAND, [expand(word, {}) for word in words]
    return {"kind": kind, "target": words[0], "args": words[1:], "place": ""}


def _left_out_here(settings: Layer, templates: dict[str, Object]) -> str:
    about = settings["tfjob"]
    parts = []
    for role, template in templates.items():
        container, given = own_container(template), obstacles.given_variables(settings, role)
        parts += [key for key in (*container, *template["spec"], *template["metadata"]) if key not in _USED_HERE]
        parts += [f"the container {other.get('name')}" for other in template["spec"]["containers"][1:]]
        pod, sources = obstacles.local_pod(settings, task_name(role, 0)), container.get("env", ())
        sourced = [each["name"] for each in sources if "valueFrom" in each and pod.value_of(each["valueFrom"]) is None]
        parts += [f"the source of {name} (set it with -e)" for name in sourced if name not in given]
    parts += [{"label": "labels"}.get(name, name) for name in about["on_cluster"]]
    return (
        f"{about['place']}: on this machine only the commands, variables and GPUs are used, in the current folder. "
        f"Left out: {', '.join(dict.fromkeys(parts)) or 'nothing'}. To use all of it, add -b k8s."
    )
