"""A container's variables, and the `$(NAME)` in them and in its command, as far as they are known before it runs."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrun.config.layers import SET_BY_TFRUN
from tfrun.config.tfjob.downward import LocalPod
from tfrun.config.tfjob.model import Object
from tfrun.core.framework import Framework
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.runtime.agent.launch import REFERENCE, expand

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
# The kubelet gives these for each Service of the namespace.
_SERVICE_LINK = re.compile(r"[A-Z0-9_]+_SERVICE_(HOST|PORT\w*)")


@dataclass
class Variables:
    known: dict[str, str] = field(default_factory=dict)
    # Those whose values only the pod will have.
    late: list[str] = field(default_factory=list)
    # Names that are referred to, and that nothing sets.
    unfilled: list[str] = field(default_factory=list)


def references(text: str) -> list[str]:
    return [name for name in REFERENCE.findall(text) if name]


def resolve(
    container: Object,
    given: Mapping[str, str],
    more_sources: bool = False,
    pod: LocalPod | None = None,
    framework: Framework = TENSORFLOW,
) -> Variables:
    """`given` wins over the container's own variables.

    `pod` is for a task that runs outside any real pod. It then answers for the downward API, and the caller's
    variables stand in for Secrets and such.
    """
    found, in_pod = Variables(dict(given)), pod is None
    has_sources = more_sources or bool(container.get("envFrom"))
    declared = {each["name"] for each in container.get("env", ()) if "valueFrom" in each}

    def look_up(name: str) -> bool:
        if name in found.known or name in found.late:
            return True
        if in_pod and (has_sources or _SERVICE_LINK.fullmatch(name)):
            found.late.append(name)
        elif not in_pod and (has_sources or name in declared) and name in os.environ:
            found.known[name] = os.environ[name]
        return name in found.known or name in found.late

    for each in container.get("env", ()):
        name, value = each["name"], each.get("value", "")
        if name in given or name in SET_BY_TFRUN:
            continue
        found.unfilled += [other for other in references(value) if not look_up(other)]
        of_pod = pod.value_of(each.get("valueFrom")) if pod else None
        if of_pod is not None:
            found.known[name] = of_pod
        elif "valueFrom" in each or set(references(value)) & set(found.late):
            found.known.pop(name, None)
            found.late += [name] if in_pod else []
        else:
            found.known[name] = expand(value, found.known)
    # Kubeflow puts these after the container's own, so only its command can refer to them.
    found.late += ["TF_CONFIG"] if framework is TENSORFLOW else framework.variable_names
    words = command_words(container)
    missing = [name for word in words for name in references(word) if not look_up(name)]
    # To a shell, $(hostname) is a command to run.
    has_shell = any(os.path.basename(word) in _SHELLS for word in words)
    found.unfilled += [name for name in missing if not has_shell or name in declared]
    found.unfilled = list(dict.fromkeys(found.unfilled))
    return found


def command_words(container: Object) -> list[str]:
    return [*container.get("command", ()), *container.get("args", ())]
