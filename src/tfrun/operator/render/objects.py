"""A TFJob's pods and services, with the names and labels that upstream gave them."""

from __future__ import annotations

import copy
import json
import zlib
from dataclasses import dataclass, field

from tfrun.config.tfjob import model
from tfrun.config.tfjob.downward import is_leader
from tfrun.config.tfjob.model import Object, own_container
from tfrun.config.tfjob.settings import stock_template
from tfrun.config.tfjob.to_manifest import STOCK_PS
from tfrun.core.cluster import WORKER, index_of, role_of
from tfrun.kube import marks, network_policy, pods, tfjobs
from tfrun.operator import pre_v1
from tfrun.operator.render import gangs
from tfrun.operator.spec.blueprint import Blueprint
from tfrun.operator.trimming import only

RUN_ANNOTATION = marks.RUN_LABEL
_PEERS_TIMEOUT_S = 300
# The arguments are the end of every host's name, and then the start of each role's names with their number.
_AWAIT_PEERS = f"""if command -v getent >/dev/null; then
  resolves() {{ getent hosts "$1"; }}
elif python=$(command -v python3 || command -v python); then
  resolves() {{ "$python" -c 'import socket, sys; socket.getaddrinfo(sys.argv[1], None)' "$1"; }}
else
  echo "this image has neither getent nor Python, so it cannot wait for its peers"; exit 0
fi
suffix=$1; shift; waited=0
while [ $# -gt 0 ]; do
  index=0
  while [ "$index" -lt "$2" ]; do
    until resolves "$1$index$suffix" >/dev/null 2>&1; do
      [ $((waited % 10)) -ne 0 ] || echo "waiting for $1$index$suffix to resolve"
      waited=$((waited + 1)); [ "$waited" -le {_PEERS_TIMEOUT_S} ] || exit 0
      sleep 1
    done
    index=$((index + 1))
  done
  shift 2
done"""


def owned(tfjob: Object, api_version: str, kind: str, name: str, labels: dict[str, str], **fields: object) -> Object:
    """An object in the job's own namespace, whatever its templates say, which goes when the job does."""
    (owner,) = marks.owned_by(tfjob)
    made = {**pods.new_object(kind, name, labels, **fields), "apiVersion": api_version}
    references = [{**owner, "controller": True, "blockOwnerDeletion": True}]
    made["metadata"].update(namespace=tfjob["metadata"]["namespace"], ownerReferences=references)
    return made


def job_labels(name: str) -> dict[str, str]:
    return {tfjobs.OPERATOR_LABEL: tfjobs.OPERATOR_NAME, tfjobs.JOB_NAME_LABEL: name}


def made_up_template(blueprint: Blueprint, command: list[str]) -> Object:
    """For a pod with no template. It takes the security context of the user's own, which the namespace may demand."""
    template = stock_template(blueprint.job)
    own_container(template)["command"] = command
    written = next((replica.template for replica in blueprint.replicas.values() if replica.template), None)
    if written:
        inherited = ("securityContext", "schedulerName")
        template["spec"].update(only(written["spec"], inherited))
        own_container(template).update(only(own_container(written), inherited))
    return template


@dataclass
class Renderer:
    """Makes the objects of one run. The pods of a role share their parts, so none of them may be changed."""

    tfjob: Object
    blueprint: Blueprint
    run: str
    # A finished replica's name no longer resolves, so nobody waits for peers once there is one.
    has_finished_tasks: bool = False
    _templates: dict[str, Object] = field(default_factory=dict)

    def prerequisites(self) -> list[Object]:
        """What must exist before any pod, besides the services."""
        return []

    def policy(self) -> Object | None:
        """Its name changes with its rules, so the operator needs no right to read or change one."""
        name, replicas = self.blueprint.job.name, self.blueprint.replicas.values()
        # The second is for a supervisor, which has none of a replica's labels.
        selectors = [job_labels(name), {tfjobs.OPERATOR_LABEL: tfjobs.OPERATOR_NAME, marks.JOB_LABEL: name}]
        templates = [each.template for each in replicas if each.template]
        spec = network_policy.spec_of(selectors, templates, {model.DEFAULT_PORT, *(each.port for each in replicas)})
        mark = zlib.crc32(json.dumps([self.tfjob["metadata"]["uid"], spec]).encode())
        version, kind = network_policy.API_VERSION, network_policy.KIND
        return spec and owned(self.tfjob, version, kind, f"{name}-{mark:08x}", job_labels(name), spec=spec)

    def service_names(self) -> list[str]:
        name = self.blueprint.job.name
        if self.blueprint.choices.shared_service:
            return [name]
        return [f"{name}-{task}" for task in self.blueprint.spec.tasks]

    def service(self, name: str) -> Object:
        job = self.blueprint.job.name
        if name == job:
            spec = pods.headless({tfjobs.OPERATOR_LABEL: tfjobs.OPERATOR_NAME, marks.JOB_LABEL: job})
            return owned(self.tfjob, "v1", "Service", name, job_labels(job), spec=spec)
        task = name[len(job) + 1 :]
        labels = self._selected_by(task)
        spec = {**pods.headless(labels), "ports": self._service_ports(role_of(task))}
        return owned(self.tfjob, "v1", "Service", name, {**labels, **self._old_labels(task)}, spec=spec)

    def pod(self, task: str, attempt: int) -> Object:
        role, name = role_of(task), f"{self.blueprint.job.name}-{task}"
        if role not in self._templates:
            self._templates[role] = self._completed(self.template(role), role)
        template = self._templates[role]
        container, *sidecars = template["spec"]["containers"]
        spec = {**template["spec"], "containers": [self.container(container, task), *sidecars]}
        labels = {**template["metadata"]["labels"], **self._selected_by(task), **self._old_labels(task)}
        if spec.get("subdomain") == self.blueprint.job.name:
            spec["hostname"], labels[marks.JOB_LABEL] = name, self.blueprint.job.name
        if is_leader(task, self.blueprint.job.counts):
            labels[tfjobs.JOB_ROLE_LABEL] = "master"
        return self.marked_pod(name, labels, template["metadata"]["annotations"], spec, attempt)

    def marked_pod(
        self, name: str, labels: dict[str, str], notes: dict[str, str], spec: Object, attempt: int
    ) -> Object:
        pod = owned(self.tfjob, "v1", "Pod", name, labels, spec=spec)
        pod["metadata"]["annotations"] = {**notes, RUN_ANNOTATION: self.run, tfjobs.ATTEMPT_ANNOTATION: str(attempt)}
        return pod

    def template(self, role: str) -> Object:
        blueprint = self.blueprint
        written = blueprint.replicas[role].template or made_up_template(blueprint, list(STOCK_PS))
        template = copy.deepcopy(written)
        spec, container = template["spec"], own_container(template)
        spec["restartPolicy"] = blueprint.pod_restart_policy(role)
        pods.keep_last_lines(template)
        if blueprint.choices.shared_service:
            spec["subdomain"] = blueprint.job.name
        if blueprint.choices.wait_for_peers and not self.has_finished_tasks:
            spec["initContainers"] = [*spec.get("initContainers", ()), self._peer_waiter(container)]
        return template

    def container(self, shared: Object, task: str) -> Object:
        config = self.blueprint.hosts.tf_config(task)
        if config is None:
            return shared
        return {**shared, "env": [*shared.get("env", ()), {"name": "TF_CONFIG", "value": config}]}

    def _completed(self, template: Object, role: str) -> Object:
        container = own_container(template)
        for key in ("labels", "annotations"):
            template["metadata"].setdefault(key, {})
        container["ports"] = self._container_ports(role)
        resources = container.get("resources", {})
        for name, accelerator in self.blueprint.settings.accelerators.items():
            if any(resources.get(bound, {}).get(name, "0") != "0" for bound in ("limits", "requests")):
                _add_missing(template["spec"], "volumes", accelerator.volumes, "name")
                _add_missing(container, "volumeMounts", accelerator.mounts, "mountPath")
                _add_missing(container, "env", accelerator.env, "name")
        gangs.add_to_group(template, self.blueprint, role)
        return template

    def _container_ports(self, role: str) -> list[Object]:
        replica = self.blueprint.replicas[role]
        ports = list(own_container(replica.template).get("ports", ())) if replica.template else []
        if all(port.get("name") != model.PORT_NAME for port in ports):
            ports.append({"name": model.PORT_NAME, "containerPort": replica.port})
        return ports

    def _service_ports(self, role: str) -> list[Object]:
        if self.blueprint.job.is_pre_v1:
            return [{"name": pre_v1.PORT_NAME, "port": self.blueprint.replicas[role].port}]
        # A service may not list a port twice, nor one of several without a name.
        ports = {}
        for number, port in enumerate(self._container_ports(role)):
            entry = {"port": port.get("containerPort"), "protocol": port.get("protocol", "TCP")}
            ports[str(entry)] = {"name": port.get("name") or f"port-{number}", **entry}
        return list(ports.values())

    def _selected_by(self, task: str) -> dict[str, str]:
        own = {tfjobs.REPLICA_TYPE_LABEL: role_of(task), tfjobs.REPLICA_INDEX_LABEL: str(index_of(task))}
        return {**job_labels(self.blueprint.job.name), **own}

    def _old_labels(self, task: str) -> dict[str, str]:
        return pre_v1.task_labels(self.tfjob, task) if self.blueprint.job.is_pre_v1 else {}

    def _peer_waiter(self, container: Object) -> Object:
        job, hosts = self.blueprint.job, self.blueprint.hosts
        roles = [role for role in hosts.roles if not (job.dynamic_workers and role == WORKER)]
        words = [hosts.suffix, *(word for role in roles for word in (f"{job.name}-{role}-", str(job.counts[role])))]
        # The same resources cost nothing more, since it runs before the task, and they satisfy a quota.
        like = only(container, ("image", "imagePullPolicy", "resources", "securityContext"))
        return {"name": "tfrun-peers", "command": ["/bin/sh", "-c", pods.literal(_AWAIT_PEERS), "sh", *words], **like}


def _add_missing(holder: Object, key: str, items: list[Object], identity: str) -> None:
    """The user's own entry wins a clash."""
    taken = {item.get(identity) for item in holder.get(key, ())}
    if items:
        holder[key] = [*holder.get(key, ()), *(item for item in items if item[identity] not in taken)]
