"""Making, stopping and deleting a job's objects: many at once, and each only once though the caches lag."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, wait
from dataclasses import replace
from typing import TypeVar

from tfrun.core.causes import UNSCHEDULABLE
from tfrun.kube import waiting
from tfrun.kube.client import ApiError, Object, api_path
from tfrun.kube.pod_status import given_up_at, stop_patch
from tfrun.kube.waiting import Wait
from tfrun.operator import trimming
from tfrun.operator.reconcile.context import Context

T = TypeVar("T")

# A write that the caches have not shown after this long is made again.
_CACHE_LAG_S = 30.0
# A small job does not queue behind a large one's writes.
_MOST_IN_TURN = 4
_CONFLICT_RETRY_S, _LONGEST_RETRY_S = 1.0, 60.0
_MALFORMED = (400, 413, 422)


class Writer:
    def __init__(self, context: Context, pool: Executor) -> None:
        self._context, self._pool, self._memory = context, pool, context.memory
        self._memory.sent = {what: at for what, at in self._memory.sent.items() if context.now - at < _CACHE_LAG_S}
        self._refusals: dict[str, Wait] = {}
        self._has_tried = False

    @property
    def may_create(self) -> bool:
        """False while it is too soon to try again what the server refused."""
        if self._context.now < self._memory.retry_at:
            self._context.wake(self._memory.retry_at)
            return False
        return True

    def create(self, kind: str, names: Iterable[tuple[str, str, str]], render: Callable[[str], Object]) -> bool:
        """Return whether all were made. Each has a name, a part of the job that a refusal holds up, and a version."""
        context, made = self._context, []
        # Looking for unknown fields costs the server time, and the objects of one part have the same fields.
        vetted: set[str] = set()

        def one(item: tuple[str, str, str]) -> None:
            name, part, version = item
            if part not in self._refusals:
                refusal = self._create(render(name), is_strict=part not in vetted)
                if refusal:
                    self._refusals[part] = refusal
                    context.warn_once(f"FailedCreate{kind}", f"Error creating {kind.lower()}: {refusal.words}")
                else:
                    self._memory.sent["create", kind, name, version] = context.now
                    made.append(name)
                    vetted.add(part)

        missing = [item for item in names if self._is_due("create", kind, item[0], item[2])]
        self._has_tried |= bool(missing)
        self._each(one, missing)
        context.events.tell_each(context.tfjob, f"SuccessfulCreate{kind}", f"Created {kind.lower()}: {{}}", made)
        return len(made) == len(missing)

    def hold_up(self, reason: Wait, part: str = "") -> None:
        """Note why a part of the job, or all of it, is not being made, though nothing was tried."""
        self._refusals[part] = reason

    def note_refusals(self) -> None:
        """Call once all has been created that could be."""
        context, memory = self._context, self._memory
        if self._refusals != memory.refusals:
            context.wake(context.now)
        memory.refusals = self._refusals
        is_refused = self._has_tried and any(not each.progress for each in self._refusals.values())
        memory.retries = memory.retries + 1 if is_refused else 0
        if is_refused:
            memory.retry_at = context.now + min(2.0 ** min(memory.retries - 1, 10), _LONGEST_RETRY_S)
            context.wake(memory.retry_at)

    def delete(self, kind: str, objects: Iterable[Object], grace_s: int | None = None, api_version: str = "v1") -> None:
        context, deleted = self._context, []

        def one(metadata: Object) -> None:
            path = api_path(api_version, f"{kind.lower()}s", context.kube.namespace, metadata["name"])
            # The uid keeps this off a replacement of the same name.
            options = {"kind": "DeleteOptions", "apiVersion": "v1", "preconditions": {"uid": metadata["uid"]}}
            if self._call(f"Delete{kind}", "DELETE", path, {**options, "gracePeriodSeconds": grace_s}):
                deleted.append(metadata["name"])
                self._memory.sent["delete", metadata["uid"], str(grace_s)] = context.now

        staying = (each["metadata"] for each in objects if grace_s == 0 or "deletionTimestamp" not in each["metadata"])
        self._each(one, [each for each in staying if self._is_due("delete", each["uid"], str(grace_s))])
        context.events.tell_each(context.tfjob, f"SuccessfulDelete{kind}", f"Deleted {kind.lower()}: {{}}", deleted)

    def stop(self, pods: Iterable[Object]) -> None:
        def one(pod: Object) -> None:
            metadata = pod["metadata"]
            if self._call("StopPod", "PATCH", self._context.kube.path("pods", metadata["name"]), stop_patch(pod) or {}):
                self._memory.sent["stop", metadata["uid"]] = self._context.now

        live = [pod for pod in pods if stop_patch(pod)]
        self.delete("Pod", [pod for pod in live if not pod["spec"].get("nodeName")])
        placed = [pod for pod in live if pod["spec"].get("nodeName")]
        self._each(one, [pod for pod in placed if self._is_due("stop", pod["metadata"]["uid"])])

    def clear_dead_nodes(self) -> None:
        """Force-delete the pods on dead nodes: they terminate for ever, and their replacements need their names."""
        context, overdue = self._context, []
        for pod in context.pods.values():
            if context.now < given_up_at(pod):
                context.wake(given_up_at(pod))
            elif pod["metadata"].get("deletionGracePeriodSeconds"):
                overdue.append(pod)
        self.delete("Pod", overdue, grace_s=0)

    def _is_due(self, *what: str) -> bool:
        sent_at = self._memory.sent.get(what)
        if sent_at is not None:
            self._context.wake(sent_at + _CACHE_LAG_S)
        return sent_at is None

    def _each(self, work: Callable[[T], None], items: list[T]) -> None:
        if len(items) <= _MOST_IN_TURN:
            for item in items:
                work(item)
            return
        failures: list[Exception] = []
        left = iter(items)

        def lane() -> None:
            try:
                for item in left:
                    if not failures:
                        work(item)
            except Exception as error:
                failures.append(error)

        wait([self._pool.submit(lane) for _ in range(min(len(items), self._context.settings.parallel_writes))])
        if failures:
            raise failures[0]

    def _call(self, deed: str, method: str, path: str, body: Object) -> bool:
        """False if the object has gone or changed, which the cache should show by the next look."""
        try:
            self._context.kube.call(method, path, body=body)
        except ApiError as error:
            if error.status in (404, 409) or (error.status == 422 and "uid" in error.words):
                self._context.wake(self._context.now + _CONFLICT_RETRY_S)
                return False
            self._context.warn_once(f"Failed{deed}", error.words)
            raise
        return True

    def _create(self, body: Object, is_strict: bool) -> Wait | None:
        context, kind, name = self._context, body["kind"], body["metadata"]["name"]
        path = api_path(body["apiVersion"], f"{kind.lower()}s", context.kube.namespace)
        try:
            context.kube.call("POST", path, {"fieldValidation": "Strict" if is_strict else "Ignore"}, body, brief=True)
        except ApiError as error:
            if error.status == 409 and "already exists" in error.words:
                # A Secret's name holds the run, and the operator may not read one.
                return None if kind == "Secret" else self._clash(f"{path}/{name}", kind, name)
            if is_strict and error.status == 400 and "strict decoding error: " in error.words:
                context.warn_once("IgnoredSetting", f"left out: {error.words.rpartition('strict decoding error: ')[2]}")
                return self._create(body, is_strict=False)
            # An admission webhook that is down gives a 500.
            if error.status not in (*_MALFORMED, 403, 404, 500):
                raise
            # Each pod has its own name, which would make one reason look like many.
            words = re.sub(r'^\S+ "[^"]*" is forbidden: ', "", error.words)
            hopeless = error.status in _MALFORMED or "violates PodSecurity" in words
            return replace(waiting.explain(words, UNSCHEDULABLE), hopeless=hopeless)
        return None

    def _clash(self, path: str, kind: str, name: str) -> Wait | None:
        """The refusal for a name in use. None if the object is this job's, from a create whose reply was lost."""
        try:
            if trimming.key_of_owner(self._context.kube.call("GET", path)) == trimming.key_of_job(self._context.tfjob):
                return None
        except ApiError as error:
            if error.status != 404:
                raise
        advice = "If it is not on its way out, delete it or rename the job."
        return Wait(f"the {kind.lower()} {name} exists, and is not this job's", UNSCHEDULABLE, advice)
