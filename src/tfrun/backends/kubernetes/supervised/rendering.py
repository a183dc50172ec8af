"""From a plan to the objects of a supervised job. Their number does not depend on the number of tasks."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from tfrun.backends.base import MASK, Request, lost_timeout_problems
from tfrun.backends.describing import describe_tasks, preview_variables, unshared_outputs_warnings, with_warnings
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.pod.agent import has_named_hosts
from tfrun.backends.kubernetes.storage import job_store, key_warnings
from tfrun.backends.kubernetes.supervised import hold_objects, parts, shipping, templates, verdict_job
from tfrun.backends.kubernetes.supervised.objects import About
from tfrun.backends.kubernetes.supervised.templates import SUPERVISOR, VERDICT, Templates
from tfrun.backends.shipping import PackedProject, sends_project
from tfrun.backends.submitting import new_document
from tfrun.config.plan import Plan
from tfrun.config.text_files import shown
from tfrun.core.errors import BadInput
from tfrun.core.units import format_bytes, format_duration
from tfrun.kube import marks, pods
from tfrun.kube.client import Object
from tfrun.packing.archives import runtime_zip
from tfrun.runtime.record.documents import CODE_FILE, JOB_FILE, OUTPUTS_DIR

_MAX_SECRET_BYTES, _HOLD_ACCESS_BYTES = 1000 * 1024, 4096
POD_MAIN = "backends/kubernetes/pod/boot.py"
POD_SIDE = ("backends/__init__.py", "backends/kubernetes/__init__.py", "backends/kubernetes/pod")


@dataclass
class Payload:
    """What a job's pods are given, in its Secret."""

    project: PackedProject
    job: layout.PodDocument
    about: About
    runtime: bytes
    is_code_in_secret: bool

    def secret_data(self) -> dict[str, str]:
        content = {layout.RUNTIME_FILE: self.runtime, JOB_FILE: json.dumps(self.job).encode()}
        if self.is_code_in_secret:
            content[CODE_FILE] = b"".join(self.project.code.chunks())
        return pods.secret_data(content)


@dataclass
class Objects:
    # It is created first, and owns the rest.
    supervisor: Object
    # Deleting it deletes the job, since it owns the supervisor's Job in turn.
    verdict: Object
    others: list[Object]
    payload: Payload
    secret: Object
    # With `--hold` the tasks' Jobs are in this, which is created only if there is no such hold to take.
    hold: hold_objects.HoldObjects | None

    @property
    def task_jobs(self) -> list[Object]:
        return [each for each in (self.hold.objects if self.hold else self.others) if each["kind"] == "Job"]


def render(plan: Plan) -> Request:
    name, run_id = plan.spec.name, os.urandom(6).hex()
    if plan.templates and plan.options.tensorboard:
        raise BadInput(
            "--tensorboard: a manifest's job writes its events to volumes that tfrun does not know. Leave the flag "
            "out, and run `tfrun tensorboard` on their folder or URL."
        )
    if too_short := lost_timeout_problems(plan):
        raise BadInput(*too_short)
    run = Templates(plan, run_id)
    warnings = run.renderer.warnings
    groups = parts.groups_of(run, warnings)
    _check_shape(plan, groups)
    project = shipping.prepare(plan)
    warnings += project.warnings + _warnings(plan, run) + _pod_warnings(groups)
    payload = payload_of(plan, project, run_id, warnings)
    payload.job["shows_verdict"] = True

    secret_name = templates.secret_name(name, run_id)
    secret = parts.new_object(run, "Secret", secret_name, SUPERVISOR, immutable=True, data=payload.secret_data())
    spec = templates.supervisor_service(run_id)
    to_supervisor = parts.new_object(run, "Service", layout.supervisor_service(run_id), SUPERVISOR, spec=spec)
    verdict = parts.new_job(run, name, VERDICT, run.verdict(), 1)
    verdict["spec"].update(verdict_job.spec_fields())
    supervisor = parts.new_job(run, templates.supervisor_name(name), SUPERVISOR, run.supervisor(), 1)
    supervisor["metadata"]["annotations"] = marks.write_about(payload.about)
    if plan.options.ttl is not None:
        supervisor["spec"]["ttlSecondsAfterFinished"] = round(plan.options.ttl)
    others, hold = [secret, to_supervisor], None
    if terms := payload.job["hold"]:
        hold = hold_objects.render(run, terms["key"], payload.runtime, layout.orphaned_s(payload.job))
        supervisor["spec"]["template"]["metadata"]["labels"][hold_objects.TAKER_LABEL] = terms["key"]
        others += parts.network(run, groups, {hold_objects.KEY_LABEL: terms["key"]})
    else:
        others += parts.network(run, groups)
        others += [parts.task_job(run, group, "agent") for group in groups]

    items = [supervisor, *others, verdict, *(hold.objects if hold else ())]
    masked = [{**each, "data": dict.fromkeys(each["data"], MASK)} if "data" in each else each for each in items]
    preview: Object = copy.deepcopy({"apiVersion": "v1", "kind": "List", "items": masked})
    if plan.templates:
        _mask_variables(preview)
    # Beside the items, since no object shows them: the project is packed, and agents set TF_CONFIG.
    preview["files"] = project.names
    preview.update(preview_variables(plan.spec, _addresses(plan, groups).__getitem__))
    shown_images = " and ".join(dict.fromkeys(group.pod["spec"]["containers"][0]["image"] for group in groups))
    shape = f"{describe_tasks(plan.spec)}, in {shown_images}"
    objects = Objects(supervisor, verdict, others, payload, secret, hold)
    return Request(plan, "on Kubernetes", shape, preview, objects, warnings, packed=project.packed)


def payload_of(plan: Plan, project: PackedProject, run_id: str, warnings: Sequence[str] = ()) -> Payload:
    """Raises BadInput if it cannot fit a Secret."""
    options, store = plan.options, job_store(plan)
    outputs = f"{store['url']}/{OUTPUTS_DIR}" if store else f"the supervisor's pod (tfrun fetch {plan.spec.name})"
    shared = f"{layout.STORE_MOUNT}/{store['path']}/{OUTPUTS_DIR}" if store and "claim" in store else None
    spec = with_warnings(project.spec, plan, warnings)
    job: layout.PodDocument = {
        **new_document(plan, spec, store["url"] if store else None, outputs, shared, project),
        "run_id": run_id,
        "resumes": False,
        "keep_s": options.keep,
        "max_output_bytes": options.max_output_size,
        "shows_verdict": False,
    }
    about: About = {
        "run_id": run_id,
        "created_at": job["created_at"],
        "store": store,
        "outputs": outputs,
        "keep_s": options.keep,
        "python": options.python,
        "roles": plan.spec.counts,
        "listing": {"project": spec.project, "labels": dict(spec.labels)},
    }
    if trial := spec.trial:
        about["listing"].update({"sweep": trial.sweep, "best": trial.best, "params": trial.params})
        about["listing"]["lane"] = trial.lane_number
    runtime = runtime_zip(POD_MAIN, POD_SIDE)
    room = _MAX_SECRET_BYTES - len(runtime) - len(json.dumps(job)) - (_HOLD_ACCESS_BYTES if job["hold"] else 0)
    if room < 0:
        raise BadInput(
            f"the job's variables and arguments are {format_bytes(-room)} too large for a Kubernetes Secret. "
            "Pass large values as files, with --input."
        )
    return Payload(project, job, about, runtime, is_code_in_secret=project.code.size <= room)


def size_problems(plan: Plan, group: str) -> list[str]:
    """`group` is the longest name that a Job of tasks has."""
    named = f"{group}-{len(plan.spec.tasks)}.{plan.spec.name}"
    host = named if has_named_hosts(vars(plan.spec.policy)) else "255.255.255.255"
    return plan.framework.size_problems(plan.spec.counts, f"{host}:{layout.TASK_PORT}")


def _mask_variables(preview: Object) -> None:
    """A TFJob's variables are in its pods, not in the Secret."""
    for job in (each for each in preview["items"] if each["kind"] == "Job"):
        spec = job["spec"]["template"]["spec"]
        for container in (*spec["containers"], *spec.get("initContainers", ())):
            for variable in container.get("env", ()):
                if "value" in variable:
                    variable["value"] = MASK


def _addresses(plan: Plan, groups: list[parts.Group]) -> dict[str, str]:
    """Each task's, with a placeholder where it is the pod's IP."""
    is_named = has_named_hosts(vars(plan.spec.policy))
    hosts = {
        task: f"{group.name}-{index}.{plan.spec.name}" if is_named else f"<IP of {task}>"
        for group in groups
        for index, task in enumerate(task for role in group.roles for task in role.tasks)
    }
    return {task: f"{host}:{layout.TASK_PORT}" for task, host in hosts.items()}


def _check_shape(plan: Plan, groups: list[parts.Group]) -> None:
    problems = size_problems(plan, max((group.name for group in groups), key=len))
    queued = [group for group in groups if group.trains]
    if plan.options.queue and len(queued) > 1:
        shapes = " and ".join("+".join(role.name for role in group.roles) for group in queued)
        problems.append(
            f"--queue: Kueue would admit {shapes} apart, since their pods differ, and one could hold machines while "
            "the other waits. Give every role the same --cpus, --memory and --gpus, and in a TFJob the same pod, "
            "which does not read its replica's labels."
        )
    if problems:
        raise BadInput(*problems)


def _pod_warnings(groups: list[parts.Group]) -> list[str]:
    warnings = [said for group in groups for said in templates.probe_warnings(group.pod)]
    if any(group.pod["spec"].get("activeDeadlineSeconds") for group in groups):
        warnings.append(
            "activeDeadlineSeconds: a pod's own deadline ends the job only while `run`, `attach` or `wait` follows it. "
            "Otherwise the task restarts as if preempted. Use --timeout, or a TFJob's runPolicy.activeDeadlineSeconds."
        )
    return list(dict.fromkeys(warnings))


def _warnings(plan: Plan, run: Templates) -> list[str]:
    store, overlay = run.store, run.renderer.overlay
    # A TFJob's own program knows nothing of TFRUN_OUTPUT_DIR, and saves to its own volumes.
    warnings, uses_outputs = [], sends_project(plan)
    if uses_outputs and store is None:
        said = "with no --store, checkpoints live only as long as the job's pods."
        if plan.options.keep is not None:
            said += f" The outputs are dropped {format_duration(plan.options.keep)} after its end (--keep)."
        warnings.append(said)
    if uses_outputs and (store is None or "claim" not in store):
        warnings += unshared_outputs_warnings(plan, "use --store pvc://CLAIM")
    unused = templates.overridden(overlay) if overlay else []
    if unused and plan.options.pod_file:
        warnings.append(
            f"{shown(plan.options.pod_file)}: tfrun sets {', '.join(unused)} itself, so the file's are not used."
        )
    return warnings + key_warnings(plan)
