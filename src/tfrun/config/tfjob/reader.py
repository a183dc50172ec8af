"""From one object, of any generation, to a TFJob. Shapes are told apart by their keys, never by apiVersion."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfrun.config.pod_file import typed
from tfrun.config.tfjob import model, pre_v1
from tfrun.config.tfjob.fields import CLEAN_POD_POLICY, RESTART_POLICY, Fields, Notes, also_at, as_nodes, folded, one_of
from tfrun.config.tfjob.model import TFJOB, JobKind, Object, Replica, TFJob, placed
from tfrun.config.tfjob.pod_templates import METADATA_KEYS, read_template, text_map
from tfrun.config.values import ANY_TEXT, COUNT, NAME, POSITIVE_COUNT, SWITCH
from tfrun.config.yaml_text import Map
from tfrun.frameworks.tensorflow.cluster import MASTER

_API_VERSIONS = (
    *("mlkube.io/v1beta1", "tensorflow.org/v1alpha1"),
    *(f"kubeflow.org/{version}" for version in ("v1alpha1", "v1alpha2", "v1beta1", "v1beta2", "v1")),
)
_RUN_POLICY = {
    "cleanPodPolicy": CLEAN_POD_POLICY,
    "backoffLimit": COUNT,
    "activeDeadlineSeconds": COUNT,
    "ttlSecondsAfterFinished": COUNT,
    "suspend": SWITCH,
    "managedBy": NAME,
}
_RUN_POLICY_KEYS = (*_RUN_POLICY, "schedulingPolicy")
_SCHEDULING_KEYS = ("minAvailable", "queue", "priorityClass", "minResources", "scheduleTimeoutSeconds")
_SPEC_KEYS = (
    *("tfReplicaSpecs", "replicaSpecs", "runPolicy", "successPolicy", "enableDynamicWorker", *_RUN_POLICY_KEYS),
    *pre_v1.SPEC_KEYS,
)
_ELASTIC_KEYS = (
    *("nProcPerNode", "minReplicas", "maxReplicas", "maxRestarts", "metrics", "standalone"),
    *("rdzvBackend", "rdzvHost", "rdzvPort", "rdzvId", "rdzvConf"),
)
_ENTRY_KEYS = ("replicas", "template", "restartPolicy", *pre_v1.ENTRY_KEYS)


def read_tfjob(document: Mapping[str, Any], file: str, kind: JobKind = TFJOB) -> TFJob:
    """Takes a file's document, or a plain dict with "" for its `file`. Raises BadInput with all that is wrong."""
    notes, node = Notes(file), as_nodes(document)
    top = Fields(
        notes, as_nodes(f"a {kind.name}", node.line), node, ("apiVersion", "kind", "metadata", "spec", "status")
    )
    job = TFJob(notes.at(node), kind=kind, warnings=notes.warnings)
    api_version = top.read("apiVersion", ANY_TEXT, "")
    if api_version.lower() not in _API_VERSIONS:
        found = f"{api_version} is not one of {kind.name}'s own" if api_version else "there is none"
        notes.warnings.append(placed(top.at("apiVersion"), f"apiVersion: {found}. It is read like kubeflow.org/v1."))
    spec_keys = _SPEC_KEYS if kind is TFJOB else (kind.replicas_key, "runPolicy", *kind.own_keys, *_RUN_POLICY_KEYS)
    metadata, spec = top.inner("metadata", METADATA_KEYS), top.inner("spec", spec_keys)
    job.places = {name: fields.at(name) for fields in (metadata, spec) for name in fields.keys}
    names = {name: metadata.read(name, ANY_TEXT) for name in ("name", "generateName", "namespace")}
    marks = {name: text_map(metadata, name) for name in ("labels", "annotations")}
    job.metadata = {name: value for name, value in {**names, **marks}.items() if value}
    _read_replicas(job, spec)
    pre_v1.convert_spec(job, spec)
    _read_run_policy(job, spec)
    # Only a TFJob ends with its first worker.
    job.all_workers = kind is not TFJOB or bool(spec.read("successPolicy", one_of(model.ALL_WORKERS, "")))
    job.dynamic_workers = spec.read("enableDynamicWorker", SWITCH, False)
    _read_processes(job, spec)
    notes.raise_problems()
    return job


def _read_processes(job: TFJob, spec: Fields) -> None:
    word = folded(spec.read("nprocPerNode", ANY_TEXT, "auto"))
    # These leave the number to the machine.
    if word not in ("auto", "gpu", "xpu", "cpu"):
        job.procs = spec.read("nprocPerNode", POSITIVE_COUNT)
    job.procs_by_cores, job.counts_procs = word == "cpu", bool(job.procs) and MASTER in job.counts
    job.is_elastic = "elasticPolicy" in spec
    elastic = spec.inner("elasticPolicy", _ELASTIC_KEYS)
    job.procs = elastic.read("nProcPerNode", POSITIVE_COUNT, job.procs)
    if others := [name for name in elastic.keys if name != "nProcPerNode"]:
        job.warnings.append(
            f"{job.at('elasticPolicy')}: not honoured: {', '.join(others)}. The number of replicas is fixed. They "
            "meet at the first, and restart together."
        )


def _read_replicas(job: TFJob, spec: Fields) -> None:
    notes = spec.notes
    given = [name for name in (job.kind.replicas_key, "replicaSpecs") if spec.values.get(name)]
    if len(given) != 1:
        fault = (
            "both tfReplicaSpecs and replicaSpecs. Keep one"
            if given
            else f"no replicas. Add spec.{job.kind.replicas_key}"
        )
        notes.problems.append(
            placed(job.place, f"this {job.kind.name} has {fault}, with an entry for each role, such as `Worker:`.")
        )
        notes.problems += notes.warnings  # A misspelt key is the likely cause.
        return
    node = spec.values[given[0]]
    if isinstance(node, Map):
        entries = [Fields(notes, key, value, _ENTRY_KEYS) for key, value in node.items()]
    elif job.kind is not TFJOB:
        notes.complain(spec.keys[given[0]], "expected an entry for each role, such as `Worker:`.")
        return
    else:
        entries, job.is_pre_v1 = spec.each(given[0], _ENTRY_KEYS), True
    for entry in entries:
        replica = pre_v1.convert_entry(entry) if job.is_pre_v1 else _read_entry(entry, job.kind)
        replica = _replica(entry, replica, job.kind)
        earlier = next((each for each in job.replicas if each.role == replica.role), None)
        if earlier:
            notes.complain(entry.owner, f"{replica.role} already has an entry{also_at(earlier.place)}. Keep one.")
        job.replicas.append(replica)


def _read_entry(entry: Fields, kind: JobKind) -> Replica:
    role, place = str(entry.owner).strip().lower(), entry.notes.at(entry.owner)
    if entry.read("tfReplicaType", ANY_TEXT, "").strip():
        entry.notes.warn(entry.keys["tfReplicaType"], f"the entry's own key, {entry.owner}, names the role. Remove it.")
    template, unclear = read_template(entry, kind.framework)
    restart = entry.read("restartPolicy", RESTART_POLICY) or kind.default_restart
    replica = Replica(role, 1, restart, 0, template, place, unclear_container=unclear)
    in_template = template["spec"].pop("restartPolicy", None)
    if in_template and folded(in_template) != folded(restart):
        replica.restart_warning = placed(
            place,
            f"restartPolicy: {role} has {restart}, which replaces the {in_template} in its template. "
            "To change that, set restartPolicy beside `template`.",
        )
        entry.notes.warnings.append(replica.restart_warning)
    return replica


def _replica(entry: Fields, replica: Replica, kind: JobKind) -> Replica:
    """With its count and port, which every generation gives alike."""
    port = str(entry.read("tfPort", COUNT) or _named_port(replica.template, kind))
    if not (len(port) <= 5 and 0 < int(port) < 2**16):
        entry.notes.complain(entry.owner, f"{port[:20]} is no port. Use one from 1 to 65535.")
        port = "0"
    return replace(replica, count=entry.read("replicas", COUNT, 1), count_place=entry.at("replicas"), port=int(port))


def _named_port(template: Object | None, kind: JobKind) -> str:
    for port in model.own_container(template).get("ports", ()) if template else ():
        if port.get("name") == f"{kind.name.lower()}-port" and str(port.get("containerPort")).isdecimal():
            return str(port["containerPort"])
    return str(kind.port)


def _read_run_policy(job: TFJob, spec: Fields) -> None:
    policy = job.run_policy
    for fields in (spec, spec.inner("runPolicy", _RUN_POLICY_KEYS)):
        found = {name: fields.read(name, kind) for name, kind in _RUN_POLICY.items()}
        found["schedulingPolicy"] = typed(Map(fields.inner("schedulingPolicy", _SCHEDULING_KEYS).values)) or None
        for name, value in found.items():
            if value is None or value == "":
                continue
            if policy.get(name, value) != value:
                spec.notes.warnings.append(placed(job.at(name), f"the one at {fields.at(name)} differs, and wins."))
            if name == "activeDeadlineSeconds" and not value:
                spec.notes.complain(fields.keys[name], "0 would stop the job at once. For no limit, leave it out.")
            policy[name], job.places[name] = value, fields.at(name)
