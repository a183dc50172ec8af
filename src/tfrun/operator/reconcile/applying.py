"""Moving a job's objects toward what the lifecycle desires, and clearing up after its end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tfrun.core.causes import UNSCHEDULABLE
from tfrun.core.cluster import role_of
from tfrun.core.ledger import FAILED, FINISHED, HELD, SUCCEEDED, Ledger
from tfrun.core.world import PREPARE, STOP, Desired
from tfrun.kube import network_policy, tfjobs
from tfrun.kube.client import ApiError, Object, api_path
from tfrun.kube.pod_status import STOPPED_ANNOTATION, has_ended, is_over
from tfrun.kube.waiting import Wait
from tfrun.operator.reconcile.api_writer import Writer
from tfrun.operator.reconcile.conditions import OPERATORS_OWN_ENDINGS
from tfrun.operator.reconcile.context import Context
from tfrun.operator.reconcile.observing import is_current
from tfrun.operator.render import gangs, tensorboard
from tfrun.operator.render.objects import Renderer, job_labels, owned

# Agents that a supervisor has released exit by themselves, and their pods then show as completed.
_AGENTS_EXIT_S = 15.0
# Clients poll, and would never see the verdict of a job that was deleted at once.
_LEAST_TTL_S = 10
_TENSORBOARD_PART = "spec.tensorboard"


def carry_out(context: Context, writer: Writer, renderer: Renderer, ledger: Ledger, desired: Desired) -> None:
    wanted = _remove_unwanted(context, writer, renderer, ledger, desired)
    if writer.may_create:
        _create_missing(context, writer, renderer, ledger, desired, wanted)


def _remove_unwanted(
    context: Context, writer: Writer, renderer: Renderer, ledger: Ledger, desired: Desired
) -> dict[str, str]:
    """Stop and delete what should not run. Return the task of each pod that is due, by its name."""
    unclaimed, wanted, outdated, stopping = dict(context.pods), {}, [], []
    for task, order in desired.orders.items():
        name = context.pod_name(task)
        pod = unclaimed.pop(name, None)
        if pod is None:
            if order.action == PREPARE:
                wanted[name] = task
        elif not is_current(pod, renderer.run, order.attempt):
            # One that has ended is in nobody's way until its replacement is due, and its log may be wanted.
            if order.action == PREPARE or not has_ended(pod):
                outdated.append(pod)
        elif order.action == STOP and ledger.tasks[task].phase != HELD:
            stopping.append(pod)
    # With no grace at all the name would be free while the process still ran.
    is_broken = ledger.hold is not None and ledger.hold.grace_s == 0 and bool(ledger.hold.not_before)
    writer.delete("Pod", outdated, 1 if is_broken else None)
    writer.delete("Pod", unclaimed.values())
    writer.stop(stopping)
    writer.clear_dead_nodes()
    _delete_services(context, writer, kept=renderer.service_names())
    return wanted


def _create_missing(
    context: Context, writer: Writer, renderer: Renderer, ledger: Ledger, desired: Desired, wanted: dict[str, str]
) -> None:
    renderer.has_finished_tasks = any(entry.phase == FINISHED for entry in ledger.tasks.values())
    missing = [(name, "", renderer.run) for name in renderer.service_names() if name not in context.services]
    is_ready = _sync_pod_group(context, writer, renderer, desired)
    is_ready = is_ready and writer.create("Service", missing, renderer.service)
    for each in renderer.prerequisites() if wanted else ():
        is_ready = is_ready and _create_one(writer, each, "", renderer.run)
    if is_ready and wanted:
        _create_network_policy(context, renderer)
    if is_ready:
        attempts = {name: ledger.tasks[task].attempt for name, task in wanted.items()}
        pods = [(name, role_of(task), f"{renderer.run}/{attempts[name]}") for name, task in wanted.items()]
        writer.create("Pod", pods, lambda name: renderer.pod(wanted[name], attempts[name]))
    if renderer.blueprint.job.tensorboard is not None:
        _create_tensorboard(context, writer, renderer)
    writer.note_refusals()


def _create_network_policy(context: Context, renderer: Renderer) -> None:
    policy = renderer.policy()
    if policy and policy["metadata"]["name"] != context.memory.policy:
        if warning := network_policy.create(context.kube, policy):
            context.warn_once("FailedCreateNetworkPolicy", warning)
        context.memory.policy = policy["metadata"]["name"]


def suspend(context: Context, writer: Writer) -> None:
    """Delete all that a suspended job has, so that its queue can give the room to another."""
    writer.delete("Pod", context.pods.values())
    _delete_services(context, writer)
    _delete_pod_group(context, writer)
    writer.clear_dead_nodes()


def clean_up(context: Context, writer: Writer, ended_at: float) -> None:
    """Apply the cleanPodPolicy and the time to live of a job that has ended."""
    policy = tfjobs.controls(context.tfjob)
    pods, clean = list(context.pods.values()), policy.get("cleanPodPolicy")
    if (
        _has_released_agents(context.tfjob)
        and clean != "All"
        and context.now < ended_at + _AGENTS_EXIT_S
        and not all(map(is_over, pods))
    ):
        context.wake(ended_at + _AGENTS_EXIT_S)
    elif clean in ("All", "Running"):
        kept = {pod["metadata"]["name"] for pod in pods if clean == "Running" and _ended_by_itself(pod)}
        writer.delete("Pod", [pod for pod in pods if pod["metadata"]["name"] not in kept])
        _delete_services(context, writer, kept)
    else:
        writer.stop(pods)
    _delete_pod_group(context, writer)
    writer.clear_dead_nodes()
    if policy.get("ttlSecondsAfterFinished") is not None and not policy.get("suspend"):
        _expire(context, ended_at + max(policy["ttlSecondsAfterFinished"], _LEAST_TTL_S))


def _has_released_agents(tfjob: Object) -> bool:
    final = tfjobs.true_condition(tfjob, SUCCEEDED, FAILED) or {}
    return tfjobs.has_agents(tfjob) and final.get("reason") not in OPERATORS_OWN_ENDINGS


def _ended_by_itself(pod: Object) -> bool:
    return is_over(pod) and STOPPED_ANNOTATION not in pod["metadata"]["annotations"]


def _delete_services(context: Context, writer: Writer, kept: Iterable[str] = ()) -> None:
    """TensorBoard's is always kept."""
    staying = {*kept, tensorboard.name_of(context.tfjob)}
    writer.delete("Service", [each for name, each in context.services.items() if name not in staying])


def _expire(context: Context, at: float) -> None:
    if context.now < at:
        context.wake(at)
        return
    preconditions = {key: context.tfjob["metadata"][key] for key in ("uid", "resourceVersion")}
    options = {"kind": "DeleteOptions", "apiVersion": "v1", "preconditions": preconditions}
    try:
        context.kube.call("DELETE", tfjobs.path_of(context.tfjob), body={**options, "propagationPolicy": "Background"})
    except ApiError as error:
        if error.status not in (404, 409):
            context.warn_once("FailedDeleteJob", error.words)
        raise
    context.events.tell(context.tfjob, "SuccessfulDeleteJob", f"Deleted job: {context.name}")


def _create_one(writer: Writer, body: Object, part: str, version: str) -> bool:
    return writer.create(body["kind"], [(body["metadata"]["name"], part, version)], lambda _: body)


def _create_tensorboard(context: Context, writer: Writer, renderer: Renderer) -> None:
    """A refusal is told in an event, and holds up no role. The Service comes last, so it stands for both."""
    refusal = context.memory.refusals.get(_TENSORBOARD_PART)
    if refusal and refusal.hopeless:
        writer.hold_up(refusal, _TENSORBOARD_PART)
    elif tensorboard.name_of(context.tfjob) not in context.services:
        for each in tensorboard.objects(context.tfjob, renderer.blueprint):
            if not _create_one(writer, each, _TENSORBOARD_PART, ""):
                return


def _sync_pod_group(context: Context, writer: Writer, renderer: Renderer, desired: Desired) -> bool:
    """Create or update the job's PodGroup. Return whether pods may be made."""
    scheduler, blueprint = context.settings.gang_scheduler_name, renderer.blueprint
    if not scheduler:
        return True
    version, notes = gangs.api_version(scheduler), gangs.group_annotations(context.tfjob, scheduler)
    members = _gang_members(context, renderer, desired)
    if not members.counts:
        return True  # The job is ending, and a group may not be empty.
    if context.group is None:
        spec = gangs.group_spec(context.kube, blueprint, members)
        group = owned(context.tfjob, version, "PodGroup", context.name, job_labels(context.name), spec=spec)
        group["metadata"]["annotations"] = notes
        if not _create_one(writer, group, "", renderer.run):
            return False
    else:
        memory = context.memory
        spec = gangs.spec_patch(context.kube, blueprint, members, context.group, memory.group_from != memory.read_from)
        if spec or notes.items() - context.group["metadata"]["annotations"].items():
            path = api_path(version, "podgroups", context.kube.namespace, context.name)
            context.kube.call("PATCH", path, body={"metadata": {"annotations": notes}, "spec": spec})
        memory.group_from = memory.read_from
    if gangs.is_admitted(context.group, scheduler):
        return True
    advice = f"`kubectl describe podgroup {context.name}` says why."
    writer.hold_up(Wait("Volcano has not admitted its PodGroup", UNSCHEDULABLE, advice, progress=True))
    return False


def _gang_members(context: Context, renderer: Renderer, desired: Desired) -> gangs.Members:
    tasks = renderer.blueprint.spec.tasks
    live = {task for task, order in desired.orders.items() if order.needs_machine and task in tasks}
    pods = {task: context.pods[name] for task in tasks if (name := context.pod_name(task)) in context.pods}
    return gangs.Members(
        Counter(map(role_of, live)),
        succeeded=sum(pod["status"].get("phase") == "Succeeded" for task, pod in pods.items() if task not in live),
        holds_room=any(pod["spec"].get("nodeName") and not is_over(pod) for pod in pods.values()),
    )


def _delete_pod_group(context: Context, writer: Writer) -> None:
    if context.group:
        version = gangs.api_version(context.settings.gang_scheduler_name)
        writer.delete("PodGroup", [context.group], api_version=version)
