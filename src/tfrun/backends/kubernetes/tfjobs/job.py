"""The verbs, for one TFJob. They read its status and ask the operator, which alone decides."""

from __future__ import annotations

import itertools
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from tfrun.backends import home
from tfrun.backends.base import Job, NoOutputs
from tfrun.backends.kubernetes import pod_logs, supervisor_log
from tfrun.backends.kubernetes.plain.objects import remove_pods
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.kubernetes.supervised.templates import runtime_command
from tfrun.backends.kubernetes.tfjobs import finding, logs
from tfrun.config.pod_values import OBJECT
from tfrun.core.errors import BackendError, BadInput, NoSuchJob, TfrunError
from tfrun.core.log import Entry
from tfrun.core.status import JobStatus
from tfrun.kube import marks, tfjobs
from tfrun.kube.client import Kube, Object, unless_status
from tfrun.kube.pods import CONTAINER
from tfrun.kube.remote import run_attached
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import Message

# Long enough for a standby to take over from a leader that has just died.
_CANCEL_TIMEOUT_S = 45.0
# The verdict comes before the last pods have been stopped.
_STOPPING_S = 10.0


def find(kube: Kube, name: str) -> OperatorJob | None:
    tfjob = finding.find(kube, name) if re.fullmatch(OBJECT, name) else None
    return OperatorJob(kube, tfjob) if tfjob else None


def statuses(kube: Kube) -> list[JobStatus]:
    found = [(finding.reported(tfjob), tfjob) for tfjob in finding.find_all(kube)]
    pods = [] if all(status.tasks for status, _ in found) else kube.items("pods", finding.ALL_PODS)
    return [finding.with_tasks(status, tfjob, finding.task_pods(tfjob, pods)) for status, tfjob in found]


class OperatorJob(Job):
    """It is also the supervisor_log.Source of a TFJob with agents."""

    def __init__(self, kube: Kube, tfjob: Object) -> None:
        self.name, self.kube, self._tfjob = tfjob["metadata"]["name"], kube, tfjob

    def status(self) -> JobStatus:
        status = self._refresh()
        return status if status.tasks else self._look()[0]

    def entries(self, follow: bool) -> Iterator[Entry]:
        yield from self._task_entries(follow)
        yield from pod_logs.of_failed_inits(self.kube, self._look()[1])

    def _task_entries(self, follow: bool) -> Iterator[Entry]:
        # Whether it has agents is known once an operator has taken it up.
        for _ in pod_logs.polls() if follow else ():
            if self._refresh().ended or tfjobs.conditions_of(self._tfjob):
                break
        if tfjobs.has_agents(self._tfjob):
            entries = supervisor_log.entries(self, follow)
            if first := next(entries, None):
                yield from itertools.chain([first], entries)
                return
            # With no supervisor's log left, the agents' own have their tasks' output.
        status, pods = self._look()
        yield from logs.earlier_entries(self.kube, status, pods)
        yield from pod_logs.follow(self._view) if follow else pod_logs.read(logs.view_of(self.kube, status, pods))

    def own_outputs(self) -> NoReturn:
        raise NoOutputs(
            f"{self.name} is a TFJob, so tfrun holds no outputs of it. They are wherever its pods wrote them."
        )

    def saved(self, restore_code: bool) -> NoReturn:
        raise BadInput(
            f"{self.name} is a TFJob. To run it again, delete it and apply its file, or use `tfrun run -f FILE`."
        )

    def ask(self, request: Message) -> Message:
        name = self.name
        if not tfjobs.has_agents(self._tfjob):
            raise BadInput(
                f'{name} has no agents to ask. Add the annotation tfrun/agent: "true" to its file, and run it again.'
            )
        pod = self.supervisor_pod()
        if pod is None:
            raise BackendError(f"the supervisor of {name} is not running. `tfrun why {name}` says why.")
        # Its pod stands in for the Job that a supervisor has when there is no operator.
        return JobObjects(self.kube, {**pod, "metadata": {**pod["metadata"], "name": name}}).ask(request)

    def keep_verdict(self) -> bool:
        def watch() -> None:
            with suppress(TfrunError):
                self.wait(None)

        expires = tfjobs.controls(self._tfjob).get("ttlSecondsAfterFinished") is not None
        if expires:
            threading.Thread(target=watch, daemon=True).start()
        return expires

    def wait(self, timeout_s: float | None) -> JobStatus:
        for _ in pod_logs.polls(timeout_s):
            if self.has_ended():
                break
        return self.status()

    def cancel(self, at_once: bool) -> None:
        """A pod's grace period cannot be cut without deleting its log, so `at_once` changes nothing."""
        if finding.reported(self._tfjob).ended:
            return
        instead = f"`tfrun delete {self.name}` stops it now, and removes its logs."
        if tfjobs.true_condition(self._tfjob, "Running") and not tfjobs.own_status(self._tfjob):
            raise BackendError(
                f"{self.name} is run by another operator than tfrun's, which cannot cancel a job. {instead}"
            )
        changes = {"metadata": {"annotations": {tfjobs.CANCEL_ANNOTATION: "true"}}}
        self._tfjob = self.kube.call("PATCH", tfjobs.path_of(self._tfjob), body=changes)
        if not self.wait(_CANCEL_TIMEOUT_S).ended:
            raise BackendError(f"{self.name} is marked as cancelled, but no operator has stopped it yet. {instead}")

    def delete(self) -> None:
        kube, tfjob = self.kube, self._tfjob
        with unless_status(404):
            kube.call("DELETE", tfjobs.path_of(tfjob))
        # A job of the same name in another API group may be the one that has the pods.
        labels = finding.pod_labels(tfjob)
        if all(finding.owns(tfjob, pod) for pod in kube.items("pods", labels)):
            remove_pods(kube, labels)
        if tfjobs.has_agents(tfjob):
            remove_pods(kube, marks.selector(tfjobs.run_of(tfjob)))
        home.forget(self.name, kube.where, deleted_run="")

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        if tfjobs.has_agents(self._tfjob):
            command = runtime_command(None, layout.COMMANDS, "beside_task", *command)
        return run_attached(self.kube, f"{self.name}-{task}", CONTAINER, command, stdout)

    def supervisor_pod(self) -> Object | None:
        return self.kube.get("pods", tfjobs.supervisor_name(self.name))

    def has_ended(self) -> bool:
        return self._refresh().ended

    def waiting(self, logged_state: str) -> tuple[str, str] | None:
        said = logs.waiting(self._refresh())
        return (said, said) if said else None

    def earlier_records(self, is_all: bool) -> Iterator[supervisor_log.Record]:
        return iter(())

    def _refresh(self) -> JobStatus:
        found = finding.again(self.kube, self._tfjob)
        # A job that had ended may have run out of its time to live. Its last status still stands.
        if found is None and not finding.reported(self._tfjob).ended:
            raise NoSuchJob(f"the TFJob {self.name} has been deleted, by someone or by its time to live.")
        self._tfjob = found or self._tfjob
        return finding.reported(self._tfjob)

    def _look(self) -> tuple[JobStatus, dict[str, Object]]:
        status = finding.reported(self._tfjob)
        pods = finding.task_pods(self._tfjob, self.kube.items("pods", finding.pod_labels(self._tfjob)))
        return finding.with_tasks(status, self._tfjob, pods), pods

    def _view(self) -> tuple[pod_logs.View, bool]:
        self._refresh()
        status, pods = self._look()
        view = logs.view_of(self.kube, status, pods)
        return view, status.ended and not (view.live and time.time() < (status.ended_at or 0) + _STOPPING_S)
