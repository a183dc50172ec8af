"""A TFJob as the settings of an ordinary job, which keep of a pod only what an option can say."""

from __future__ import annotations

import copy
import os
import shlex
from typing import Any

from tfrun.config.frameworks import IDENTITIES
from tfrun.config.layers import Layer
from tfrun.config.options import JOB_OPTIONS, ROLE_OPTIONS
from tfrun.config.sources import names_in
from tfrun.config.tfjob import model
from tfrun.config.tfjob.model import Object, Replica, TFJob, own_container
from tfrun.config.tfjob.obstacles import peer_warnings, role_problems
from tfrun.config.tfjob.peers import Peers
from tfrun.config.tfjob.policies import deciders
from tfrun.config.tfjob.settings import as_layer, peers_of
from tfrun.config.tfjob.variables import command_words, references, resolve
from tfrun.config.values import BadValue, is_job_name
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BadInput
from tfrun.core.framework import Framework
from tfrun.core.job import COMMAND, Program
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.agent.launch import expand
from tfrun.runtime.debug import suppress

_STAND_IN = ("python", "train.py")
_AMOUNTS = {"cpu": "cpus", "memory": "memory", model.GPU: "gpus"}
_POD_OPTIONS = {"serviceAccountName": "service_account", "priorityClassName": "priority_class"}


def settings_of(job: TFJob) -> tuple[Layer, list[str]]:
    """The settings, and what they could not carry. Raises BadInput if no job file can have these roles."""
    framework = FRAMEWORKS[job.kind.framework]
    replicas = [each for each in job.replicas if each.count and each.role in framework.roles]
    settings = as_layer(job)
    known = {role: own for role, own in settings["roles"].items() if role in framework.roles}
    problems = role_problems({**settings, "roles": known})
    if problems or settings["tfjob"]["problems"]:
        raise BadInput(*settings["tfjob"]["problems"], *(f"{said} No job file can say this." for said in problems))
    warnings = peer_warnings(settings)
    warnings += [said.replace("not honoured", "not carried") for said in settings.pop("tfjob")["warnings"]]
    warnings += [
        f"{each.place}: {each.role}: not carried: {framework.title} has no such role."
        for each in job.replicas
        if each.role not in framework.roles
    ]
    if not is_job_name(settings.get("name", "")) and (settings.pop("name", None) or "generateName" in job.metadata):
        key = "name" if "name" in job.metadata else "generateName"
        warnings.append(f"{job.at(key)}: not carried: the job is named after its command, unless you add `name:`.")
    if "label" in settings and _as_option("label", settings["label"]) is None:
        del settings["label"]
        warnings.append(f"{job.at('labels')}: not carried: Kubernetes would refuse one of them.")
    settings["roles"] = {}
    shared: Layer = {}
    peers = peers_of(job)
    for replica in replicas:
        settings["roles"][replica.role], own, lost = _role(replica, framework, peers)
        # A job file has one pod for all its roles.
        if replica.template and shared:
            lost += [f"its own {name}" for name in {**shared, **own} if shared.get(name) != own.get(name)]
        shared = shared or own
        if lost:
            warnings.append(f"{replica.place}: not carried for {replica.role}: {', '.join(lost)}. See --pod-file.")
        if replica.template and not own_container(replica.template).get("command"):
            words = settings["roles"][replica.role]["program"]
            warnings.append(
                f"{replica.place}: {replica.role} has no command, so `{words['target']} …` stands in for its image's "
                "entrypoint. Put that in its place."
            )
    warnings += _carry_processes(job, settings) if framework.has_ranks else []
    settings["roles"].setdefault(WORKER, {"count": 0})
    labels = {**settings.get("label", {}), **shared.get("label", {})}
    settings = {**settings, **shared, **({"label": labels} if labels else {})}
    return settings, warnings + _carry_policy(job, replicas, settings)


def _carry_processes(job: TFJob, settings: Layer) -> list[str]:
    roles = settings["roles"].values()
    commands = [Program(COMMAND, own["program"]["target"], own["program"]["args"]) for own in roles if "program" in own]
    has_launcher = all(names_in(each, [os.getcwd()]).has_launcher for each in commands)
    numbers = ["cpu" if job.procs_by_cores else str(job.procs or own.get("gpus") or 1) for own in roles]
    if set(numbers) != {"1"} and (not has_launcher or job.procs_by_cores or len(set(numbers)) > 1):
        # Kubeflow starts a command once in each pod, where a job file would start it for each GPU.
        settings["procs"] = 1
        for own, number in zip(roles, numbers, strict=True):
            own.setdefault("env", {})["PET_NPROC_PER_NODE"] = number
    may_read_size = not has_launcher or any("WORLD_SIZE" in word for each in commands for word in each.args)
    if job.counts_procs and job.procs != 1 and may_read_size:
        return [f"{job.at('nprocPerNode')}: the command's WORLD_SIZE now counts the tasks, and not their processes."]
    return []


def _carry_policy(job: TFJob, replicas: list[Replica], settings: Layer) -> list[str]:
    said, restarts = [], {each.restart for each in replicas}
    if restarts == {model.NEVER}:
        settings["max_restarts"] = 0
    elif "backoffLimit" in job.run_policy:
        settings["max_restarts"] = job.run_policy["backoffLimit"]
    if restarts <= {model.ON_FAILURE, model.ALWAYS}:
        settings["retry_errors"] = True
    if len(restarts) > 1:
        said.append(f"{job.place}: restartPolicy: not carried: it differs by role, and a job file has one for all.")
    elif not restarts & {model.NEVER, model.ON_SIGNAL}:
        said.append(f"{job.place}: restartPolicy: in a job file, running out of memory is not retried.")
    counts = {each.role: each.count for each in replicas}

    def tasks(names: tuple[str, ...]) -> set[str]:
        every = [(role, f"{role}-{index}") for role, count in counts.items() for index in range(count)]
        return {task for role, task in every if role in names or task in names}

    theirs = deciders(counts, job.all_workers, job.decider)
    ours = [role for role in FRAMEWORKS[job.kind.framework].traits(counts).deciders if role in counts]
    if tasks(theirs) != tasks(tuple(ours)):
        said.append(f"{job.place}: success now waits for every {' and '.join(ours)}, and not only for {theirs[0]}.")
    if job.run_policy.get("suspend"):
        said.append(f"{job.at('suspend')}: not carried: the job starts when it is run.")
    if job.tf_image and settings.get("stock_ps") and job.tf_image != settings.get("image"):
        said.append(f"{job.at('tfImage')}: not carried: the stock ps runs in the job's image.")
    return said


def _role(replica: Replica, framework: Framework, peers: Peers | None) -> tuple[Layer, Layer, list[str]]:
    """The role's own settings, those that it asks of the whole job, and the names of what is left."""
    role: Layer = {"count": replica.count}
    if replica.template is None:
        return role, {}, []
    template = copy.deepcopy(replica.template)
    spec, container = template["spec"], own_container(template)
    container.update(peers.adapt(container, replica.role) if peers else {})
    variables = resolve(container, {}, framework=framework)
    of_task = set(framework.variable_names if peers else ())
    words = command_words(container) if container.get("command") else [*_STAND_IN, *container.get("args", ())]
    lost = [f"$({name})" for word in words for name in references(word) if name in {*variables.late} - of_task]
    lost += [f"$({name}), which nothing sets" for name in variables.unfilled]
    known = {name: value for name, value in variables.known.items() if name not in of_task.intersection(IDENTITIES)}
    target, *args = _filled(words, variables.known, of_task - set(variables.known))
    role["program"] = {"kind": COMMAND, "target": target, "args": args}
    role["env"] = {name: value for name, value in known.items() if _as_option("env", {name: value})}
    lost += [f"the variable {each['name']}" for each in container.get("env", ()) if each["name"] not in role["env"]]
    resources = container.pop("resources", {})
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for name, amount in {**requests, **limits}.items():
        with suppress(BadValue, KeyError):
            role[_AMOUNTS[name]] = ROLE_OPTIONS[_AMOUNTS[name]].kind.read(amount, "")
        if _AMOUNTS.get(name) not in role:
            lost.append(f"the resource {name}")
        elif requests.get(name, amount) != amount:
            lost.append(f"the lower request for {name}")
    shared = _pod_options(template)
    lost += [f"the container {other.get('name')}" for other in spec.pop("containers")[1:]]
    left = {**container, **spec, **template["metadata"], "claims": resources.get("claims")}
    lost += [key for key, value in left.items() if value not in (None, [], {}) and key not in ("name", "env")]
    return role, shared, [name for name in dict.fromkeys(lost) if name not in ("command", "args")]


def _filled(words: list[str], known: dict[str, str], of_task: set[str]) -> list[str]:
    """A job file's command has no `$(NAME)`, so a shell fills in those that are `of_task`."""
    if of_task.isdisjoint(name for word in words for name in references(word)):
        return [expand(word, known) for word in words]
    # No word can hold a NUL, so a pair of them marks a name.
    marks = {**known, **{name: f"\0{name}\0" for name in of_task}}

    def quoted(word: str) -> str:
        parts = enumerate(expand(word, marks).split("\0"))
        return "".join(f'"${part}"' if index % 2 else shlex.quote(part) for index, part in parts if part) or "''"

    return ["sh", "-c", " ".join(["exec", *map(quoted, words)])]


def _pod_options(template: Object) -> Layer:
    """Take out of the template all that an option can say."""
    spec, container, options = template["spec"], own_container(template), {}
    wholes = [(spec, key, name) for key, name in _POD_OPTIONS.items()]
    wholes += [(container, "image", "image"), (spec, "nodeSelector", "node_selector")]
    wholes += [(template["metadata"], "labels", "label"), (template["metadata"], "annotations", "annotation")]
    for holder, key, name in wholes:
        if key in holder and (value := _as_option(name, holder[key])):
            options[name] = value
            del holder[key]
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}

    def take(holder: Object, key: str, item: Object, name: str, written: str) -> None:
        if value := _as_option(name, written):
            options.setdefault(name, []).extend(value)
            holder[key].remove(item)

    for mount in list(container.get("volumeMounts", ())):
        claim = volumes.get(mount["name"], {}).get("persistentVolumeClaim")
        if isinstance(claim, dict) and set(mount) <= {"name", "mountPath", "readOnly"}:
            mode = ":ro" if mount.get("readOnly") or claim.get("readOnly") else ""
            written = f"pvc:{claim.get('claimName')}:{mount.get('mountPath')}{mode}"
            take(container, "volumeMounts", mount, "mount", written)
    mounted = {mount["name"] for mount in container.get("volumeMounts", ())}
    spec["volumes"] = [each for name, each in volumes.items() if name in mounted or "persistentVolumeClaim" not in each]
    for source in list(container.get("envFrom", ())):
        if list(source) == ["secretRef"] and isinstance(source["secretRef"], dict):
            take(container, "envFrom", source, "secret", str(source["secretRef"].get("name", "")))
    for secret in list(spec.get("imagePullSecrets", ())):
        take(spec, "imagePullSecrets", secret, "pull_secret", secret.get("name", ""))
    return options


def _as_option(name: str, value: Any) -> Any:
    try:
        return JOB_OPTIONS[name].kind.read(value, "")
    except BadValue:
        return None
