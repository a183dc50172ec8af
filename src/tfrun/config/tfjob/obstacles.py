"""What keeps a TFJob that can be read from being run: warnings to `check`, and refusals to `run`."""

from __future__ import annotations

import re

from tfrun.config.layers import Layer
from tfrun.config.pod_values import OBJECT
from tfrun.config.tfjob import validation
from tfrun.config.tfjob.downward import LocalPod
from tfrun.config.tfjob.model import Object, own_container, placed
from tfrun.config.tfjob.peers import Peers
from tfrun.config.tfjob.processes import size_warnings
from tfrun.config.tfjob.variables import Variables, resolve
from tfrun.config.values import is_job_name
from tfrun.core.cluster import role_of, task_name
from tfrun.core.framework import Framework
from tfrun.core.job import FIRST_FRAMEWORK
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER, PS, SINGLE_ROLES, TRAINERS

_PLACEHOLDER = re.compile(r"\$[({]|{{|[<%\s]")


def counts_of(settings: Layer) -> dict[str, int]:
    return {role: own["count"] for role, own in settings["roles"].items() if own.get("count")}


def framework_of(settings: Layer) -> Framework:
    """A manifest's kind tells it, whatever the command runs."""
    return FRAMEWORKS[settings.get("framework", FIRST_FRAMEWORK)]


def replica_of(settings: Layer, role: str) -> Layer:
    """A role that only a flag adds takes after the workers, or else the chief."""
    roles = [settings["roles"].get(name, {}) for name in (role, *reversed(TRAINERS), *settings["roles"])]
    replica: Layer = next(own["replica"] for own in roles if "replica" in own)
    return replica


def has_other_program(settings: Layer, role: str) -> bool:
    given = "program" in settings or "program" in settings["roles"][role]
    return given or (role == PS and bool(settings.get("stock_ps")))


def container_of(settings: Layer, role: str) -> Object:
    """The role's container, without the words that options replace, and with tfrun's addresses for Kubeflow's."""
    container = dict(own_container(replica_of(settings, role)["template"]))
    if has_other_program(settings, role):
        container.update(command=[], args=[])
    elif "args" in settings["roles"][role] or "args" in settings:
        container["args"] = [
            word.replace("$", "$$") for word in settings["roles"][role].get("args", settings.get("args"))
        ]
    if peers := settings["tfjob"].get("peers"):
        return Peers(**peers).adapt(container, role, given_variables(settings, role))
    return container


def peer_warnings(settings: Layer) -> list[str]:
    """Why the tasks of a PyTorchJob or a JAXJob may not find each other."""
    peers, found = settings["tfjob"].get("peers"), []
    for role in counts_of(settings) if peers else ():
        container = container_of(settings, role)
        found += [*Peers(**peers).warnings(container), *size_warnings(settings, container)]
        pod = replica_of(settings, role)["template"]["spec"]
        found += Peers(**peers).warnings_of_others([*pod.get("initContainers", ()), *pod["containers"][1:]])
    return [placed(settings["tfjob"]["place"], said) for said in dict.fromkeys(found)]


def given_variables(settings: Layer, role: str) -> dict[str, str]:
    return {**settings.get("env", {}), **settings["roles"][role].get("env", {})}


def local_pod(settings: Layer, task: str) -> LocalPod:
    name, template = settings.get("name") or settings["tfjob"]["stem"], replica_of(settings, role_of(task))["template"]
    return LocalPod(name, settings.get("namespace") or "default", task, counts_of(settings), template)


def decider_of(settings: Layer) -> str | None:
    """The task that terminationPolicy names, which --chief may have renamed."""
    decider: str | None = settings["tfjob"]["decider"]
    counts = counts_of(settings)
    is_renamed = decider == task_name(MASTER, 0) and MASTER not in counts and CHIEF in counts
    return task_name(CHIEF, 0) if is_renamed else decider


def variables_of(settings: Layer, role: str, in_pod: bool, index: int = 0) -> Variables:
    pod = None if in_pod else local_pod(settings, task_name(role, index))
    has_secrets = in_pod and any(not secret["path"] for secret in settings.get("secret", ()))
    container, given = container_of(settings, role), given_variables(settings, role)
    return resolve(container, given, has_secrets, pod, framework_of(settings))


def obstacles(settings: Layer, in_pod: bool) -> list[str]:
    about, counts = settings["tfjob"], counts_of(settings)
    found = [*about.get("problems", ()), *role_problems(settings)]

    def refuse(key: str, problem: str) -> None:
        found.append(f"{about['places'].get(key, about['place'])}: {key}: {problem}")

    if "name" in settings and not is_job_name(settings["name"]):
        refuse("name", f"{settings['name']!r} cannot name a job. Fill it in, or give --name.")
    if in_pod and not re.fullmatch(OBJECT, settings.get("namespace") or "default"):
        refuse("namespace", f"{settings['namespace']!r} cannot name a namespace. Fill it in, or give -n.")
    if about["suspend"] and not settings.get("queue"):
        refuse("suspend", "with no queue, nothing would resume the job. Remove it, or give --queue.")
    for role in counts:
        replica = replica_of(settings, role)
        if replica.get("problem"):
            found.append(replica["problem"])
        else:
            found += [placed(replica["place"], said) for said in _of_role(settings, role, in_pod)]
    return list(dict.fromkeys(found))


def role_problems(settings: Layer) -> list[str]:
    """Why TensorFlow would refuse the roles, each with its place in the manifest."""
    counts = counts_of(settings)
    excess = [role for role in SINGLE_ROLES if counts.get(role, 0) > 1]
    found = [
        f"{replica_of(settings, role)['count_place']}: replicas: {framework_of(settings).title} allows one {role}, "
        f"and the job has {counts[role]}. Write `replicas: 1`."
        for role in excess
    ]
    others = validation.role_problems(counts, decider_of(settings))
    return found + [placed(settings["tfjob"]["place"], problem) for problem in others]


def _of_role(settings: Layer, role: str, in_pod: bool) -> list[str]:
    said, container = [], container_of(settings, role)
    framework = framework_of(settings)
    if role not in framework.roles:
        said.append(f"{framework.title} has no role {role}. Remove it, or use one of {', '.join(framework.roles)}.")
    image = settings.get("image") or container.get("image")
    if not image:
        said.append(f"{role} has no image. Add `image:` to its container, or give --image.")
    elif in_pod and _PLACEHOLDER.search(image):
        said.append(f"the image of {role}, {image}, is a placeholder. Fill it in, or give --image.")
    if not container.get("command") and not has_other_program(settings, role):
        said.append(
            f"{role} has no command, and tfrun cannot see its image's entrypoint. Add that as `command:` to its "
            "container, or put the whole command after `--`."
        )
    unfilled = variables_of(settings, role, in_pod).unfilled
    if unfilled:
        names = ", ".join(f"$({name})" for name in unfilled)
        if unfilled[0] in framework.variable_names and "peers" in settings["tfjob"]:
            said.append(f"a variable of {role} refers to {names}, which is set after it. Refer to it in the command.")
        else:
            said.append(f"{role} refers to {names}, which nothing sets. Fill it in, or add -e {unfilled[0]}=VALUE.")
    return said
