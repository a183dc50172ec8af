"""The verbs, for a run of plain pods. All of them work from the cluster alone."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from tfrun.backends import home
from tfrun.backends.base import Job, NoOutputs, Request, StoreFolder, Tell
from tfrun.backends.kubernetes import pod_logs
from tfrun.backends.kubernetes.plain import objects
from tfrun.backends.kubernetes.plain.bundle import PART, About, Bundle, name_of, run_id_of
from tfrun.backends.kubernetes.plain.judging import Judge, Look
from tfrun.config.backends import KUBERNETES
from tfrun.config.pod_values import LABEL_VALUE
from tfrun.core.errors import BadInput, NoSuchJob
from tfrun.core.ledger import PENDING, UNKNOWN
from tfrun.core.log import Entry
from tfrun.core.status import JobStatus
from tfrun.kube import marks
from tfrun.kube.client import Kube, Object, unless_status
from tfrun.kube.pod_status import has_ended, pod_times
from tfrun.kube.pods import leave_user_to_cluster
from tfrun.kube.remote import run_attached
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record.documents import UnreadableRecord

_ALL_RUNS = f"{marks.PART_LABEL}={PART}"
# A pod on a dead node never says that it has stopped, so the wait for that ends this long after its grace period.
_STOP_MARGIN_S = 30.0


def submit(kube: Kube, request: Request, tell: Tell) -> None:
    bundle: Bundle = request.details
    name = request.plan.spec.name
    # A tf-spawner run of this name has an anchor of another, so only its label tells of it.
    if find(kube, name):
        raise home.name_in_use(name)
    if kube.is_openshift():
        for pod in (each for each in bundle.owned if each["kind"] == "Pod"):
            leave_user_to_cluster(pod)
    try:
        objects.create(kube, bundle, tell)
    except objects.Taken as error:
        if error.kind == "ConfigMap" and find(kube, name):
            raise home.name_in_use(name) from error
        raise
    home.remember(name, KUBERNETES, kube.where, request.plan.spec.project)


def find(kube: Kube, name: str) -> PlainJob | None:
    anchors = (
        kube.items("configmaps", f"{_ALL_RUNS},{marks.JOB_LABEL}={name}") if re.fullmatch(LABEL_VALUE, name) else []
    )
    return PlainJob(kube, anchors[0]) if anchors else None


def statuses(kube: Kube) -> list[JobStatus]:
    anchors, found = kube.items("configmaps", _ALL_RUNS), []
    pods = kube.items("pods", _ALL_RUNS) if anchors else []
    for anchor in anchors:
        try:
            found.append(Judge(kube).look(anchor, [pod for pod in pods if run_id_of(pod) == run_id_of(anchor)]).status)
        except UnreadableRecord as error:
            found.append(JobStatus(name_of(anchor), KUBERNETES, UNKNOWN, detail=str(error)))
    return found


class PlainJob(Job):
    def __init__(self, kube: Kube, anchor: Object) -> None:
        self.name, self._kube, self._anchor, self._judge = name_of(anchor), kube, anchor, Judge(kube)

    def status(self) -> JobStatus:
        return self._look().status

    def entries(self, follow: bool, closing: bool = False) -> Iterator[Entry]:
        seen: set[str] = set()
        look: Look

        def view() -> tuple[pod_logs.View, bool]:
            nonlocal look
            look = self._look(closing)
            seen.update(look.pods)
            return self._view(look), _is_over(look)

        yield from pod_logs.follow(view) if follow else pod_logs.read(view()[0])
        yield from pod_logs.of_failed_inits(self._kube, look.pods)
        for task in look.status.tasks if look.status.started_at is not None else ():
            if task.state != PENDING and task.name not in seen:
                yield pod_logs.gap(task.name, "lines may be missing here: its pod has been deleted")

    def store_folder(self) -> StoreFolder | None:
        """The folder has no run id, since no agent has marked it."""
        outputs = About.read(self._anchor).outputs
        return StoreFolder(outputs.removesuffix("/outputs"), "", 0.0) if outputs else None

    def own_outputs(self) -> NoReturn:
        if outputs := About.read(self._anchor).outputs:
            raise NoOutputs(
                f"{self.name} ran as plain pods, with no agent to send its outputs. They are in {outputs}: "
                "mount that claim in a pod, and copy them with `kubectl cp`."
            )
        raise NoOutputs(
            f"{self.name} ran as plain pods with no store, so tfrun holds no outputs of it. Have the script write to "
            "a volume, as --store pvc://NAME/path arranges, or run it with agents: `tfrun -b k8s SCRIPT`."
        )

    def saved(self, restore_code: bool) -> NoReturn:
        raise BadInput(
            f"{self.name} ran as plain pods, which keep no record of their settings. Give its command again."
        )

    def ask(self, request: Message) -> NoReturn:
        raise BadInput(f"{self.name} runs without agents, so tfrun cannot see inside it. Run it without --no-agent.")

    def wait(self, timeout_s: float | None) -> JobStatus:
        for _ in pod_logs.polls(timeout_s):
            if _is_over(look := self._look(closing=True)):
                break
        return look.status

    def follow(self) -> Iterator[Entry]:
        return self.entries(follow=True, closing=True)

    def cancel(self, at_once: bool) -> None:
        """A pod's grace period cannot be cut without deleting its log, so `at_once` changes nothing."""
        self._look(closing=True, cancel=True)

    def delete(self) -> None:
        objects.remove(self._kube, self._anchor)
        home.forget(self.name, self._kube.where, deleted_run="")

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        look = self._look()
        if task not in look.pods:
            raise BadInput(f"{task} of {self.name} has no pod. `tfrun why {self.name}` says why.")
        return run_attached(self._kube, look.pods[task]["metadata"]["name"], look.about.container, command, stdout)

    def _look(self, closing: bool = False, cancel: bool = False) -> Look:
        """With `closing`, a verdict is stored, and what is left of the run is stopped."""
        while True:
            anchor, run_id = self._kube.get("configmaps", self._anchor["metadata"]["name"]), run_id_of(self._anchor)
            if anchor is None or anchor["metadata"]["uid"] != self._anchor["metadata"]["uid"]:
                raise NoSuchJob(f"{self.name} has been deleted.")
            look = self._judge.look(anchor, self._kube.items("pods", marks.selector(run_id)), cancel)
            # A conflict means that another client has just stored its verdict.
            with unless_status(409):
                # Someone who may only read still gets the answer.
                with unless_status(*(() if cancel else (403,))):
                    if closing and look.status.ended:
                        return self._judge.close(anchor, look)
                return look

    def _view(self, look: Look) -> pod_logs.View:
        container, logs, live = look.about.container, {}, set()
        for task, pod in look.pods.items():
            times, metadata = pod_times(pod, container), pod["metadata"]
            if times.started_at is not None:
                logs[metadata["uid"]] = pod_logs.PodLog(self._kube, task, metadata["name"], container)
            if times.ended_at is None and not has_ended(pod):
                live.add(metadata["uid"])
        return pod_logs.View(logs, live, look.waiting)


def _is_over(look: Look) -> bool:
    if not look.status.ended:
        return False
    graces = [pod["spec"].get("terminationGracePeriodSeconds", 30) for pod in look.pods.values() if not has_ended(pod)]
    return not graces or time.time() > (look.status.ended_at or 0) + max(graces) + _STOP_MARGIN_S
