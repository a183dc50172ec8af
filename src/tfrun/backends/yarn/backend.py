"""The YARN backend."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfrun.backends import home, recorded
from tfrun.backends.base import Backend, Check, Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.config.backends import YARN
from tfrun.config.layers import Layer
from tfrun.config.plan import Plan
from tfrun.config.values import is_job_name
from tfrun.core.errors import BackendError, NoSuchJob
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import JOB_FILE, UnreadableRecord
from tfrun.runtime.storage.store import Store

# These import Py4J and the packers, which a missing extra must be named for first.
if TYPE_CHECKING:
    from tfrun.backends.yarn.holds import Hold
    from tfrun.backends.yarn.job import YarnJob
    from tfrun.backends.yarn.session import Session

_PARALLEL_CALLS = 8
_UNSUBMITTED_KEPT_S = 86400


class YarnBackend(Backend):
    def __init__(self, where: Mapping[str, Any]) -> None:
        from tfrun.backends.yarn.installation import require_extra

        require_extra()
        super().__init__(where)

    @classmethod
    def checks(cls, settings: Layer) -> Iterator[Check]:
        from tfrun.backends.yarn import installation

        try:
            found = installation.find()
        except BackendError as error:
            yield Check.failed("client", error)
            return
        yield Check("client", f"{found.java}, with the configuration in {found.conf_dir}")
        # It imports Py4J, whose absence is the first check's to report.
        from tfrun.backends.yarn import doctor

        yield from doctor.checks(settings)

    @cached_property
    def session(self) -> Session:
        from tfrun.backends.yarn.session import open_session

        return open_session(self.where)

    def render(self, plan: Plan) -> Request:
        from tfrun.backends.yarn import rendering

        return rendering.render(plan)

    def stage(self, request: Request, tell: Tell) -> None:
        from tfrun.backends.yarn import submission

        submission.stage(self.session, request, tell)

    def submit(self, request: Request, tell: Tell) -> None:
        from tfrun.backends.yarn import submission

        submission.submit(self.session, request)
        with suppress(BackendError):
            self._remove_unsubmitted()

    def open(self, name: str) -> YarnJob:
        job = self._job(name)
        if not (is_job_name(name) and self.session.files.exists(job.folder)):
            job.forget()
            raise job.missing(JOB_FILE)
        return job

    def jobs(self) -> list[JobStatus]:
        remembered, names = home.job_names(), self.session.files.names(f"{self._root}/jobs")
        for name in set(remembered) - set(names):
            self._job(name).forget()
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            return recorded.statuses(YARN, filter(is_job_name, names), self._job, pool.map)

    def clear_caches(self, older_than_s: float, dry_run: bool) -> list[str]:
        """The archives in the cluster's cache that no job uses which is running, or ended since."""
        if not dry_run:
            self._remove_unsubmitted()
        since, used, cache = time.time() - older_than_s, set[str](), f"{self._root}/cache"
        for status in self.jobs():
            if not status.ended or (status.ended_at or 0) > since:
                try:
                    document = self.open(status.name).document()
                except (NoSuchJob, UnreadableRecord):
                    return []
                for links in (document["links"], *(role["links"] for role in document["roles"].values())):
                    used.update(link["url"] for link in links.values())
        found = self.session.files.walk(cache)
        # A young one may be of a job that is being submitted.
        old = [f"{cache}/{name}" for name, info in found.items() if info.modified_ms / 1000 < since]
        unused = [url for url in old if url not in used]
        for url in () if dry_run else unused:
            self.session.files.remove(url)
        return unused

    @property
    def place(self) -> dict[str, str]:
        return self.session.place(self._root)

    def hold_left_s(self, key: str) -> float | None:
        with store_errors():
            return next(filter(None, (hold.left_s() for hold in self._holds(key))), None)

    def end_hold(self, key: str) -> None:
        with store_errors():
            for hold in self._holds(key):
                hold.end()

    def _holds(self, key: str) -> list[Hold]:
        from tfrun.backends.yarn.holds import Hold

        return [hold for hold in Hold.all(self.session, self._root) if hold.about().get("key") == key]

    @property
    def _root(self) -> str:
        return str(self.where.get("staging_dir") or self.session.root)

    def _job(self, name: str) -> YarnJob:
        from tfrun.backends.yarn.job import YarnJob

        return YarnJob(self.session, self.where, self._root, name)

    def _remove_unsubmitted(self) -> None:
        """A client that was killed leaves the folder that it was filling, which may hold a keytab."""
        files, jobs = self.session.files, f"{self._root}/jobs"
        for folder in (f"{jobs}/{name}" for name in files.names(jobs) if name.startswith(".")):
            with suppress(FileNotFoundError, BackendError):
                if files.info(folder).age_s > _UNSUBMITTED_KEPT_S:
                    files.remove(folder)


def open_hadoop(url: str, access: Mapping[str, Any]) -> Store:
    """Raises BackendError if there is no Hadoop here."""
    return YarnBackend(access.get("where", {})).session.store(url)
