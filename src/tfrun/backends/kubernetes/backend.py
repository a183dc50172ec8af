"""The Kubernetes backend. A job is supervised, or a run of plain pods, or a TFJob that an operator runs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import Backend, Check, Job, Request, Tell
from tfrun.backends.kubernetes.plain import job as plain
from tfrun.backends.kubernetes.supervised import job_state, rendering, submission
from tfrun.backends.kubernetes.supervised.holds import Hold
from tfrun.backends.kubernetes.supervised.job import SupervisedJob
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.kubernetes.tfjobs import job as tfjobs
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan, name_from
from tfrun.core.errors import BadInput
from tfrun.core.status import JobStatus
from tfrun.kube.client import Kube

# Room is left for "-evaluator-9999" and for "-helper-abc123" in the 63 characters of a host name or a label.
_NAME = r"[a-z]([a-z0-9-]{0,43}[a-z0-9])?"
_PARALLEL_CALLS = 4


class KubernetesBackend(Backend):
    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        from tfrun.backends.kubernetes import doctor

        return doctor.checks(settings)

    @cached_property
    def kube(self) -> Kube:
        return Kube.connect(self.where)

    def render(self, plan: Plan) -> Request:
        name = plan.spec.name
        if not re.fullmatch(_NAME, name):
            raise BadInput(
                f"--name: on Kubernetes a name has up to 45 lower-case letters, digits and dashes, and starts with a "
                f"letter. Use {name_from(name)} in place of {name}."
            )
        if plan.options.no_agent:
            from tfrun.backends.kubernetes.plain.rendering import render

            return render(plan)
        return rendering.render(plan)

    def stage(self, request: Request, tell: Tell) -> None:
        request.where = f"on Kubernetes ({self.kube.namespace})"
        if not request.plan.options.no_agent:
            submission.check(self.kube, request, tell)

    def submit(self, request: Request, tell: Tell) -> None:
        if request.plan.options.no_agent:
            plain.submit(self.kube, request, tell)
        else:
            submission.submit(self.kube, request, tell)

    def open(self, name: str) -> Job:
        objects = JobObjects.find(self.kube, name) if re.fullmatch(_NAME, name) else None
        job = SupervisedJob(objects) if objects else plain.find(self.kube, name) or tfjobs.find(self.kube, name)
        if job is None:
            home.forget(name, self.kube.where)
            raise home.no_such_job(name, f"in the namespace {self.kube.namespace}")
        return job

    def jobs(self) -> list[JobStatus]:
        # Read first, or a job that is submitted meanwhile would be taken for one that has gone.
        remembered = home.job_names()
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            of_operator = pool.submit(tfjobs.statuses, self.kube)
            found = [*pool.map(job_state.current_status, JobObjects.all(self.kube)), *plain.statuses(self.kube)]
            found += of_operator.result()
        for name in set(remembered) - {status.name for status in found}:
            home.forget(name, self.kube.where)
        return found

    @property
    def place(self) -> dict[str, Any]:
        return self.kube.where

    def hold_left_s(self, key: str) -> float | None:
        return next(filter(None, (hold.left_s() for hold in Hold.all(self.kube, key))), None)

    def end_hold(self, key: str) -> None:
        for hold in Hold.all(self.kube, key):
            hold.end()
