"""One pass over one TFJob: judge it, write its status, and only then act."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tfrun.core.errors import BackendError, BadInput
from tfrun.kube import tfjobs
from tfrun.kube.client import ApiError, Kube, Object
from tfrun.kube.observer import PodObserver
from tfrun.operator.caches import Caches
from tfrun.operator.events import Events, name_in_logs
from tfrun.operator.reconcile import applying, judging, sidecars
from tfrun.operator.reconcile.api_writer import Writer
from tfrun.operator.reconcile.conditions import status_from
from tfrun.operator.reconcile.context import Context, Memory
from tfrun.operator.reconcile.judging import Judgement
from tfrun.operator.reconcile.record import Record, accepted_of, as_accepted, is_newer, read_record, status_update
from tfrun.operator.reconcile.status_events import announce
from tfrun.operator.render import agents, gangs
from tfrun.operator.render.objects import Renderer
from tfrun.operator.settings import Settings
from tfrun.operator.spec.blueprint import Blueprint, is_managed_elsewhere, read_blueprint
from tfrun.operator.telemetry import Metrics, log
from tfrun.operator.trimming import Key
from tfrun.operator.upstream_guard import LOOK_AGAIN_S, Trust

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 60.0
# Longer trouble is waited out in the queue, where it holds no worker.
_TIMEOUT_S = 2.0


class Reconciler:
    def __init__(self, kube: Kube, settings: Settings, caches: Caches, events: Events, metrics: Metrics) -> None:
        self._kube, self._settings, self._caches, self._events, self._metrics = kube, settings, caches, events, metrics
        self._trust = Trust(kube)
        self._pool = ThreadPoolExecutor(settings.parallel_writes, "write")
        self._memories: dict[Key, Memory] = {}

    def note_departure(self, key: Key, pod: Object) -> None:
        memory = self._memories.get(key)
        if memory:
            memory.departed[pod["metadata"]["name"]] = pod

    def reconcile(self, key: Key, now: float) -> float | None:
        """Return when to look again even if nothing changes. One job's trouble never leaves this method."""
        tfjob = self._caches.job(key)
        if tfjob is None or "deletionTimestamp" in tfjob["metadata"] or is_managed_elsewhere(tfjob):
            self._memories.pop(key, None)
            return None
        memory, (pods, services, group) = self._memories.setdefault(key, Memory()), self._caches.children(key)
        kube = self._kube.within(key[0], _TIMEOUT_S)
        context = Context(kube, self._settings, self._events, memory, tfjob, pods, services, group, now)
        _forget_cached_creates(context)
        try:
            self._reconcile(context)
        except Exception as error:
            return now + self._after_error(context, error)
        memory.errors = 0
        return context.wake_at if context.wake_at < math.inf else None

    def _after_error(self, context: Context, error: Exception) -> float:
        """Return how long to wait."""
        marks, memory = {"job": name_in_logs(context.tfjob)}, context.memory
        if not (isinstance(error, ApiError) and error.status in (404, 409)) or memory.errors > 5:
            self._metrics.errors.inc()
            words = getattr(error, "words", error)
            log.error("will try again: %s", words, extra=marks, exc_info=not isinstance(error, BackendError))
        memory.errors += 1
        return min(_FIRST_RETRY_S * 2.0 ** min(memory.errors - 1, 20), _LONGEST_RETRY_S)

    def _reconcile(self, context: Context) -> None:
        if context.memory.errors:
            # A write may have been made though its reply was lost, and the cache may not have it yet.
            self._refresh_job(context, context.kube.call("GET", tfjobs.path_of(context.tfjob)))
        if is_newer(context.tfjob):
            context.warn_once("NewerOperator", "A newer tfrun operator wrote its status, so this one leaves it alone.")
            return
        if not self._trust.allows(context.tfjob, context.now):
            context.wake(context.now + LOOK_AGAIN_S)
            return
        writer = Writer(context, self._pool)
        if tfjobs.ended_at(context.tfjob) is None:
            self._advance(context, writer)
        ended_at = tfjobs.ended_at(context.tfjob)
        if ended_at is not None:
            memory = context.memory
            memory.blueprint, memory.departed, memory.observer = None, {}, PodObserver()
            applying.clean_up(context, writer, ended_at)

    def _advance(self, context: Context, writer: Writer) -> None:
        try:
            before = read_record(context.tfjob)
            blueprint = self._blueprint(context, before)
        except BadInput as error:
            self._save(context, Record(""), judging.refused(context, error.problems), is_pre_v1=False)
            return
        judgement = judging.judge(context, blueprint, before)
        accepted = context.memory.accepted or before.accepted
        is_over = not (judgement.desired or judgement.record.is_suspended)
        judgement = replace(judgement, record=replace(judgement.record, accepted="" if is_over else accepted))
        self._save(context, before, judgement, blueprint.job.is_pre_v1)
        record, desired = judgement.record, judgement.desired
        if record.ledger and not record.is_suspended:
            sidecars.warn(context, record.ledger, desired)
        if record.is_suspended:
            applying.suspend(context, writer)
        elif desired and record.ledger:
            context.wake(desired.wake_at)
            renderer = (agents.AgentRenderer if record.agent else Renderer)(context.tfjob, blueprint, record.run)
            applying.carry_out(context, writer, renderer, record.ledger, desired)

    def _blueprint(self, context: Context, record: Record) -> Blueprint:
        """Raises BadInput. A mistake in an edit does not cost a job that has begun its work."""
        memory, metadata = context.memory, context.tfjob["metadata"]
        source = (metadata.get("generation"), metadata["annotations"])
        if memory.blueprint and memory.read_from == source:
            return memory.blueprint
        has_begun = record.ledger is not None
        try:
            blueprint = read_blueprint(context.tfjob, self._settings)
            if blueprint.tolerable_problems and not has_begun:
                raise BadInput(*blueprint.tolerable_problems)
            if "agent" in blueprint.unreadable_choices:
                blueprint = replace(blueprint, choices=replace(blueprint.choices, agent=record.agent))
            if blueprint.choices.agent:
                blueprint.warnings.extend(agents.check(blueprint))
        except BadInput as error:
            if has_begun and record.accepted and not memory.blueprint:
                memory.blueprint = read_blueprint(as_accepted(context.tfjob, record.accepted), self._settings)
            if not (has_begun and memory.blueprint):
                raise
            context.warn_once("TFJobFailedValidation", f"The edit is not followed: {' '.join(error.problems)}")
            return _still_controlled(memory.blueprint, context.tfjob, record)
        memory.accepted = accepted_of(context.tfjob)
        is_news = record.report is None or memory.blueprint is not None
        memory.blueprint, memory.read_from, memory.retry_at, memory.refusals = blueprint, source, 0.0, {}
        # An operator that has just taken over finds nothing new to say.
        if is_news:
            for said in (*blueprint.tolerable_problems, *blueprint.warnings):
                is_of_restarts = any(said == replica.restart_warning for replica in blueprint.job.replicas)
                context.warn_once("SetPodTemplateRestartPolicy" if is_of_restarts else "IgnoredSetting", said)
            for reason, said in gangs.warnings(blueprint):
                context.warn_once(reason, said)
        return blueprint

    def _save(self, context: Context, before: Record, judgement: Judgement, is_pre_v1: bool) -> None:
        old, record = context.tfjob, judgement.record
        status = status_from(old, record, judgement.is_training, is_pre_v1, context.now)
        if status == old.get("status"):
            return
        written = context.kube.call("PUT", f"{tfjobs.path_of(old)}/status", body=status_update(old, status))
        if not self._trust.confirms(written, context.now):
            raise BackendError("its CRD has been replaced by one that drops status.tfrun")
        self._refresh_job(context, written)
        assert record.report is not None
        announce(context, self._metrics, old, before.report, record.report, judgement.wait_reason)

    def _refresh_job(self, context: Context, fresh: Object) -> None:
        if fresh["metadata"]["uid"] != context.tfjob["metadata"]["uid"]:
            raise ApiError("the job has been replaced", 404, "the job has been replaced")
        context.tfjob = self._caches.refresh_job(context.tfjob, fresh)


def _still_controlled(last_valid: Blueprint, tfjob: Object, record: Record) -> Blueprint:
    """An invalid job can still be cancelled, suspended and resumed."""
    cancel = tfjob["metadata"]["annotations"].get(tfjobs.CANCEL_ANNOTATION) == "true"
    suspend = tfjobs.controls(tfjob).get("suspend", False)
    policy = {**last_valid.job.run_policy, "suspend": record.is_suspended if suspend is None else suspend}
    job, choices = replace(last_valid.job, run_policy=policy), replace(last_valid.choices, cancel=cancel)
    return replace(last_valid, job=job, choices=choices)


def _forget_cached_creates(context: Context) -> None:
    """Forget the creates that the caches now show, so that an object which is soon deleted is made again at once."""
    shown = {"Pod": context.pods, "Service": context.services, "PodGroup": [context.name] if context.group else []}
    sent = context.memory.sent
    for what in [what for what in sent if what[0] == "create" and what[2] in shown.get(what[1], ())]:
        del sent[what]
