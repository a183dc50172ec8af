"""How the tasks of a PyTorchJob or a JAXJob find each other: Kubeflow's hosts and variables, as those of tfrun."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tfrun.config.tfjob.downward import pod_name_variables
from tfrun.config.tfjob.model import Object
from tfrun.config.tfjob.variables import command_words, references
from tfrun.core.cluster import WORKER, role_of
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.pytorch import PYTORCH
from tfrun.frameworks.tensorflow.cluster import MASTER
from tfrun.runtime.agent.launch import REFERENCE

_SET_WITH_A_MASTER = (
    *("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
)
# A torchrun that is given no rendezvous needs none of these.
_RENDEZVOUS = {
    "PET_RDZV_BACKEND": "static",
    "PET_RDZV_ENDPOINT": "$(MASTER_ADDR):$(MASTER_PORT)",
    "PET_RDZV_ID": "$(TORCHELASTIC_RUN_ID)",
}
_ADDRESSES = ("MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS", "KERAS_DISTRIBUTION_JOB_ADDRESSES")
_LOOPBACK = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b"
_VARIABLE = r"\$\$?(?:\w+|\{\w+\}|\(\w+\))"
# In these patterns a NUL parts the words of a command.
_GAP = r"""[=\s\0]+["']?"""
_NODE_RANGE = re.compile(rf"(--nnodes{_GAP})(?:\d+|{_VARIABLE}):(?:\d+|{_VARIABLE})")
_OWN_LOOPBACK = re.compile(rf"(master[-_]addr{_GAP}){_LOOPBACK}", re.IGNORECASE)
_BEFORE_HOST = re.compile(rf"(?:://|(?:addr|address|host|endpoint|(?<![a-z])ip){_GAP})$", re.IGNORECASE)
_DISSECTS_HOSTNAME = re.compile(r"""\bhostname["}]*\s*(?:\||\)?"?\s==?\s)|\$\{HOSTNAME(?:[#%/]|: -)""", re.IGNORECASE)
_DISSECTS_VARIABLE = re.compile(r"""\$\{(\w+)(?:[#%/]|: -)|echo\s+"?\$[{(]?(\w+)["})]*\s*\|""")
# Only such a value goes into a command line, since another may hold a password.
_PLAIN_VALUE = re.compile(r"[\w:/.$()-]+")
# Before the name of a replaced variable whose value only a pod knows. The agent drops it under its own name.
_REPLACED = "AS_WRITTEN_"


@dataclass(frozen=True)
class Peers:
    """What Kubeflow would have told the tasks. Settings hold it as a dict."""

    framework: str
    job: str
    # The task that the others reach, and its port.
    first: str
    port: int
    is_elastic: bool
    namespace: str = ""

    @property
    def has_master(self) -> bool:
        return role_of(self.first) == MASTER

    def adapt(self, container: Object, role: str, given: Collection[str] = ()) -> Object:
        """The container as tfrun runs it. The variables that are `given` replace its own.

        An address is known only as a task starts, when the agent fills in the command. So `env` sets what holds one.
        """
        kept, late = self._split_variables(container, given)
        if not container.get("command"):
            return {**container, "env": kept}
        text = self._with_addresses(_fill("\0".join(command_words(container)), late))
        text = re.sub(rf"(port{_GAP}){self.port}\b", rf"\1{self._references[1]}", text, flags=re.IGNORECASE)
        if self.has_master and role != WORKER:
            # The store would listen on loopback alone, where under Kubeflow it listens everywhere.
            text = _OWN_LOOPBACK.sub(rf"\1{self._references[0]}", text)
        if self.is_elastic:
            # A static rendezvous waits for the most nodes of a range.
            text = _NODE_RANGE.sub(r"\1$(PET_NNODES)", text)
            if "rdzv" in text.lower() or not re.search(r"torchrun|torch\.distributed\.run", text):
                elastic = {name: value for name, value in _RENDEZVOUS.items() if name not in given}
                text, late = _fill(text, elastic), {**late, **elastic}
        start = ["env", *(f"{name}={value}" for name, value in late.items())] if late else []
        words, count = text.split("\0"), len(container["command"])
        return {**container, "env": kept, "command": [*start, *words[:count]], "args": words[count:]}

    def warnings(self, container: Object) -> list[str]:
        """Of what `adapt` has left in a container that needs Kubeflow's names."""
        address = self._references[0].replace("(", "").replace(")", "")
        found = [f"{said} The first task is at {address}." for said in self._kubeflows_hosts(container)]
        text = _text_of(container)
        dissected = {"".join(names) for names in _DISSECTS_VARIABLE.findall(text)}
        if _DISSECTS_HOSTNAME.search(text) or dissected & pod_name_variables(container):
            number = "RANK" if self.framework == PYTORCH.name else "PROCESS_ID"
            found.append(f"the command takes its host's name apart, which here is not JOB-ROLE-INDEX. Use ${number}.")
        return found

    def warnings_of_others(self, containers: Iterable[Object]) -> list[str]:
        """Of init containers and sidecars, which are given no address."""
        found = ((each.get("name"), said) for each in containers for said in self._kubeflows_hosts(each))
        return [f"{said} Remove that from {name}: tfrun starts the tasks once all are there." for name, said in found]

    def _kubeflows_hosts(self, container: Object) -> list[str]:
        matches = self._host(r"(?:master|worker)-\d+").finditer(_text_of(container))
        hosts = dict.fromkeys(host[0] for host in matches if not self._may_be_a_file(host))
        return [f"{host} is a host only under Kubeflow, so the job may wait for ever." for host in hosts]

    @property
    def _references(self) -> tuple[str, str]:
        if self.framework == PYTORCH.name:
            return "$(MASTER_ADDR)", "$(MASTER_PORT)"
        return "$(COORDINATOR_ADDRESS)", "$(COORDINATOR_PORT)"

    def _host(self, task: str) -> re.Pattern[str]:
        domain = rf"(?:\.(?:[a-z0-9-]+|{_VARIABLE})(?:\.svc(?:\.cluster\.local)?)?)?"
        name = rf"(?:{re.escape(self.job)}|{_VARIABLE})-{task}{domain}(?![\w.-])"
        # With a slash after it, and no scheme before, it is a folder.
        return re.compile(rf"(?<=://){name}|(?<![\w./-]){name}(?!/)")

    def _may_be_a_file(self, host: re.Match[str]) -> bool:
        """`JOB-master-0.log` has the form of `JOB-master-0.NAMESPACE`."""
        return not (host[0].partition(".")[2] in ("", self.namespace) or _is_used_as_host(host))

    def _with_addresses(self, text: str) -> str:
        address, port = self._references

        def replaced(host: re.Match[str]) -> str:
            """`$NAME-master-0` may name something else, such as a run."""
            is_host = not host[0].startswith("$") or host.start() == 0 or _is_used_as_host(host)
            return address if is_host and not self._may_be_a_file(host) else host[0]

        text = self._host(self.first).sub(replaced, text)
        return re.sub(rf"(?<={re.escape(address)}:){self.port}\b", port, text)

    def _is_replaced(self, name: str, value: str) -> bool:
        """Kubeflow appends its variables to a container's own, so they win."""
        if name in _ADDRESSES and not re.match(_LOOPBACK, value):
            # No Service of the manifest's selects tfrun's pods.
            return name in FRAMEWORKS[self.framework].variable_names
        if self.framework != PYTORCH.name:
            return name in ("COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID")
        return (
            name in ("PET_NNODES", "PET_NPROC_PER_NODE")
            or (self.has_master and name in _SET_WITH_A_MASTER)
            or (self.is_elastic and name in _RENDEZVOUS)
        )

    def _split_variables(self, container: Object, given: Collection[str]) -> tuple[list[Object], dict[str, str]]:
        """Those that stay the container's, and those that need one of tfrun's."""
        kept: list[Object] = []
        late: dict[str, str] = {}
        # The kubelet fills in a reference with the value above it, even one that is replaced further down.
        above: dict[str, str] = {}
        unknown = set(FRAMEWORKS[self.framework].variable_names) - set(given)
        referred_to = {name for each in container.get("env", ()) for name in references(each.get("value", ""))}
        for each in container.get("env", ()):
            name, written = each["name"], _fill(each.get("value", ""), above)
            value = self._with_addresses(written)
            is_late = unknown.intersection(references(value)) and _PLAIN_VALUE.fullmatch(value)
            if name in given:
                kept.append(each)
            elif self._is_replaced(name, value):
                if "valueFrom" not in each:
                    above[name] = written
                elif name in referred_to:
                    kept.append({**each, "name": _REPLACED + name})
                    above[name] = f"$({_REPLACED}{name})"
            elif is_late and container.get("command"):
                above[name] = late[name] = value
            else:
                kept.append({**each, "value": written} if "value" in each else each)
                unknown.discard(name)
        return kept, late


def renamed_variables(adapted: Object) -> list[Object]:
    """Those that `adapt` has renamed and its command refers to, which the pod must therefore be given."""
    used = {name for word in command_words(adapted) for name in references(word) if name.startswith(_REPLACED)}
    return [each for each in adapted.get("env", ()) if each["name"] in used]


def _is_used_as_host(host: re.Match[str]) -> bool:
    before, after = host.string[: host.start()], host.string[host.end() :]
    return ".svc" in host[0] or after[:1] == ":" or bool(_BEFORE_HOST.search(before))


def _text_of(container: Object) -> str:
    return "\n".join([*command_words(container), *(each.get("value", "") for each in container.get("env", ()))])


def _fill(text: str, values: dict[str, str]) -> str:
    """Unlike `expand`, it leaves `$$` for the agent."""
    return REFERENCE.sub(lambda match: values.get(match[1], match[0]), text)
