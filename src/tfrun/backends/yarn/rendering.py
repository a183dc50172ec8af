"""From a plan to what an application will ask of YARN. This needs neither Java nor the cluster."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

from tfrun.backends import shipping
from tfrun.backends.base import MASK, Request, lost_timeout_problems
from tfrun.backends.describing import describe_tasks, preview_variables, unshared_outputs_warnings, with_warnings
from tfrun.backends.pythons import Choice, choice_of, target_of
from tfrun.backends.submitting import new_document
from tfrun.backends.yarn import pythons
from tfrun.backends.yarn.container import layout
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.core.errors import BadInput
from tfrun.core.job import RoleSpec
from tfrun.core.serialization import to_plain
from tfrun.core.units import format_bytes
from tfrun.frameworks import FRAMEWORKS

APPLICATION_TYPE = "tfrun"
_DEFAULT_MEMORY_BYTES = 2 * 2**30
_LEAST_MASTER_BYTES = 384 * 2**20
_NOT_HADOOPS = ("s3://", "pvc://")


@dataclass
class Draft:
    project: shipping.PackedProject
    choices: dict[str, Choice]
    uses_hdfs: bool
    job: layout.YarnDocument
    tokens: bytes = field(default=b"", repr=False)


def render(plan: Plan) -> Request:
    _check(plan)
    target = target_of(plan)
    choices = {role: choice_of(plan, role) for role in plan.spec.counts}
    described = {choice: choice.describe(target) for choice in set(choices.values())}
    project = shipping.pack_project(plan)
    roles = tuple(_with_defaults(plan, role) for role in project.spec.roles)
    sizes = {role.name: _size(plan, role) for role in roles}
    warnings = [*project.warnings, *_warnings(plan)]
    spec = with_warnings(replace(project.spec, roles=roles), plan, warnings)
    job: layout.YarnDocument = {
        # Where its outputs go is known only once the cluster has been asked.
        **new_document(plan, spec, None, "", None, project),  # type: ignore[typeddict-item]
        "queue": plan.options.queue,
        "acls": _acls(plan),
        "master": {"memory_mb": math.ceil(plan.options.master_memory / 2**20), "vcores": 1},
        "roles": {
            role: {**size, "environment_folder": choices[role].folder, "links": {}} for role, size in sizes.items()
        },
    }
    preview = {
        "name": plan.spec.name,
        "type": APPLICATION_TYPE,
        **{key: value for key, value in job.items() if key in ("queue", "acls", "master")},
        "roles": {
            role.name: {
                "count": role.count,
                **sizes[role.name],
                "environment": described[choices[role.name]],
                "program": to_plain(role.program),
                "env": dict.fromkeys(role.env, MASK),
            }
            for role in roles
        },
        **preview_variables(plan.spec, lambda task: f"<host of {task}>:<port>"),
        "code": {"folder": plan.options.project, "size": format_bytes(project.code.size), "files": project.names},
        **{key: getattr(plan.options, key) for key in ("input", "store", "name_node", "principal")},
    }
    where = f"on YARN (queue {plan.options.queue})" if plan.options.queue else "on YARN"
    draft = Draft(project, choices, pythons.mentions_hdfs(plan), job)
    return Request(plan, where, describe_tasks(plan.spec), preview, draft, warnings, packed=project.packed)


def _check(plan: Plan) -> None:
    addresses = [
        ("--store", plan.options.store or ""),
        *(("--input", each) for each in (plan.options.input or {}).values()),
    ]
    problems = [
        f"{flag}: YARN cannot use {address}. Write hdfs:///path, or another URL that Hadoop reads, such as s3a://."
        for flag, address in addresses
        if address.startswith(_NOT_HADOOPS)
    ]
    problems += shipping.podless_problems(plan)
    problems += lost_timeout_problems(plan)
    if plan.options.master_memory < _LEAST_MASTER_BYTES:
        problems.append("--master-memory: it runs a JVM and a Python. Use 384Mi or more.")
    if problems:
        raise BadInput(*problems)


def _with_defaults(plan: Plan, role: RoleSpec) -> RoleSpec:
    # Pools sized for all of a node's cores would also take address space, which YARN counts against the memory.
    threads = FRAMEWORKS[plan.spec.framework].thread_variables(role.threads(role.cpus)) if role.cpus else {}
    return replace(role, memory_bytes=role.memory_bytes or _DEFAULT_MEMORY_BYTES, env={**threads, **role.env})


def _size(plan: Plan, role: RoleSpec) -> layout.Size:
    return {
        "memory_mb": math.ceil((role.memory_bytes or 0) / 2**20),
        "vcores": math.ceil(role.cpus or 1),
        "gpus": role.gpus or 0,
        "label": plan.of_role(role.name, "node_label"),
    }


def _acls(plan: Plan) -> dict[str, str]:
    """YARN writes one as users, a space, and groups."""
    acls = {}
    for kind, grantees in (("VIEW_APP", plan.options.view_acl), ("MODIFY_APP", plan.options.modify_acl)):
        if grantees:
            users = ",".join(each for each in grantees if each[0] != "@")
            groups = ",".join(each[1:] for each in grantees if each[0] == "@")
            acls[kind] = "*" if "*" in grantees else f"{users} {groups}"
    return acls


def _warnings(plan: Plan) -> list[str]:
    is_mounted = plan.options.store and not re.match(URL, plan.options.store)
    return [] if is_mounted else unshared_outputs_warnings(plan, "use --store with a path that every node mounts")
