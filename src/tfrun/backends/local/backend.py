"""The local backend."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tfrun.backends import holds, home, recorded
from tfrun.backends.base import Backend, Check, Request, Tell
from tfrun.backends.local.job import LocalJob
from tfrun.config.backends import LOCAL
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan
from tfrun.core.status import JobStatus, Listed
from tfrun.runtime import holding


class LocalBackend(Backend):
    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        from tfrun.backends.local import doctor

        return doctor.checks(settings.get("python"))

    def render(self, plan: Plan) -> Request:
        from tfrun.backends.local import rendering

        return rendering.render(plan)

    def stage(self, request: Request, tell: Tell) -> None:
        request.store_url = request.details["store"]
        if request.plan.pip_arguments:
            from tfrun.backends.local.environments import python_with_packages

            request.details["python"] = python_with_packages(request.details["python"], request.plan, tell)

    def submit(self, request: Request, tell: Tell) -> None:
        from tfrun.backends.local import submission

        starter = submission.submit(request)
        try:
            starter.wait()
        except KeyboardInterrupt:
            # The caller has not learnt the job's name, and so could not stop it.
            LocalJob(request.plan.spec.name).delete()
            raise

    def open(self, name: str) -> LocalJob:
        if not home.holds_local_job(name):
            raise home.no_such_job(name)
        return LocalJob(name)

    def jobs(self) -> list[JobStatus]:
        return recorded.statuses(LOCAL, filter(home.holds_local_job, home.job_names()), LocalJob)

    def listed(self) -> list[Listed]:
        from tfrun.backends.local import listing

        return listing.listed()

    def hold_left_s(self, key: str) -> float | None:
        return holding.left_s(os.path.join(holds.folder_of(key), holding.HOLD_FILE))

    def end_hold(self, key: str) -> None:
        holds.forget(key)

    def clear_caches(self, older_than_s: float, dry_run: bool) -> list[str]:
        from tfrun.backends.local import environments

        unused = environments.unused(older_than_s)
        return unused if dry_run else [each for each in unused if environments.remove(each, older_than_s)]
