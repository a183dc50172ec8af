"""A backend whose jobs' records are in one folder of one host."""

from __future__ import annotations

import contextlib
import os
import time
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tfrun.backends import home, recorded
from tfrun.backends.base import Backend, Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.remote.host import layout
from tfrun.backends.remote.job import RemoteJob
from tfrun.backends.remote.link import Link, link_to, on_each
from tfrun.config.backends import BACKENDS
from tfrun.config.values import is_job_name
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside
from tfrun.runtime.holding import HOLD_FILE
from tfrun.runtime.record.documents import CODE_FILE, JOB_FILE, OUTPUTS_DIR, STATUS_FILE, encode_document

FOLDER_VARIABLE = "TFRUN_REMOTE_DIR"


class RemoteBackend(Backend):
    # In the table of backends.
    name: str
    job_type: type[RemoteJob]

    def __init__(self, where: Mapping[str, Any], hosts: list[str], own_place: Mapping[str, Any]) -> None:
        """An empty name in `hosts` is this machine. `own_place` are the settings that gave them."""
        super().__init__(where)
        self.hosts, self.setup = hosts, where.get("setup") or ""
        # Never the named folder itself, which may hold the user's own files, and be open to others.
        self.folder = where.get("folder") or os.path.join(os.environ.get(FOLDER_VARIABLE) or "~", layout.ROOT_NAME)
        self._place = {**own_place, "setup": self.setup, "folder": self.folder}
        self._roots: dict[str, str] = {}
        self._staged: str | None = None

    @property
    def title(self) -> str:
        return self.hosts[0] or BACKENDS[self.name].title

    @property
    def place(self) -> dict[str, Any]:
        return self._place

    @cached_property
    def links(self) -> list[Link]:
        self.require_hosts()
        return [link_to(host, self.setup) for host in self.hosts]

    @property
    def link(self) -> Link:
        """To the host that has the records."""
        return self.links[0]

    @property
    def root(self) -> str:
        return self.root_on(self.link)

    @property
    def jobs_dir(self) -> str:
        return f"{self.root}/{self.name}"

    def require_hosts(self) -> None:
        if not self.hosts:
            raise BadInput(f"-b {self.name} needs to know the machines", fix="Name them: --hosts a,b or --hosts @FILE")

    def root_on(self, link: Link) -> str:
        if link.host not in self._roots:
            self._roots[link.host] = link.call("resolve", self.folder)
        return self._roots[link.host]

    def run_dir_on(self, link: Link, run_id: str) -> str:
        return f"{self.root_on(link)}/{layout.RUNS_DIR}/{run_id}"

    def hold_dir_on(self, link: Link, key: str) -> str:
        return self.run_dir_on(link, layout.HOLD_PREFIX + key)

    def hold_left_s(self, key: str) -> float | None:
        found: float | None = self.link.call("hold_left_s", self.hold_dir_on(self.link, key))
        return found

    def end_hold(self, key: str) -> None:
        on_each(lambda link: link.call("end_hold", self.root_on(link), self.hold_dir_on(link, key)), self.links)

    def open(self, name: str) -> RemoteJob:
        job = self.job_type(self, name)
        if not (is_job_name(name) and self.link.call("names", job.path)):
            home.forget(name, self.place)
            raise job.missing(JOB_FILE)
        return job

    def jobs(self) -> list[JobStatus]:
        remembered, names = home.job_names(), self.link.call("names", self.jobs_dir) or []
        for name in set(remembered) - set(names):
            home.forget(name, self.place)
        return recorded.statuses(self.name, filter(is_job_name, names), lambda name: self.job_type(self, name))

    def clear_caches(self, older_than_s: float, dry_run: bool) -> list[str]:
        """A cached archive goes with the last job that uses it, so only what killed clients have left is cleared."""
        if self.hosts and not dry_run:
            on_each(lambda link: link.call("discard", self.root_on(link), "none", None), self.links)
        return []

    def send(self, request: Request, tell: Tell) -> None:
        """For `stage`: bring all that the draft names to the hosts, and settle where the job's files will be."""
        from tfrun.backends.remote.sending import send_all

        job, store = request.details.job, request.plan.options.store
        self._staged = job["run_id"]
        send_all(self, request.details, tell)
        job["record_dir"] = f"{self.jobs_dir}/{request.plan.spec.name}"
        if store:
            url = f"{self._on_hosts(store).rstrip('/')}/{request.plan.spec.name}"
            job["store_dir"] = url if os.path.isabs(url) else None
            job["store"] = self.link.url(url) if job["store_dir"] else url
        job["outputs"] = f"{job['store'] or self.link.url(job['record_dir'])}/{OUTPUTS_DIR}"
        request.store_url, request.access = job["store"], {"setup": self.setup, "env": request.plan.spec.roles[0].env}

    def _on_hosts(self, location: str) -> str:
        """By now `~` has become this machine's home. Hosts that have no such folder use their own."""
        own_home = os.path.expanduser("~")
        if os.path.isabs(location) and is_inside(location, own_home) and self.link.call("age_s", own_home) is None:
            return str(self.link.call("resolve", os.path.relpath(location, own_home)))
        return location

    def unstage(self, request: Request) -> None:
        def discard(link: Link) -> None:
            with suppress(BackendError):
                link.call("discard", self.root_on(link), self._staged, None)

        if self._staged:
            on_each(discard, self.links)

    def submit(self, request: Request, tell: Tell) -> None:
        """Write the job's record in a draft folder, rename it to claim the job's name, and launch the job."""
        from tfrun.backends import submitting
        from tfrun.backends.remote.drafting import start_script

        plan, draft, link = request.plan, request.details, self.link
        job, name = draft.job, plan.spec.name
        run_dir = self.run_dir_on(link, job["run_id"])
        unnamed = f"{run_dir}/{layout.DRAFT_DIR}"
        with submitting.interrupted_by_signals(), store_errors(), contextlib.ExitStack() as undo:
            job["created_at"] = time.time()
            submitting.begin_outputs(request, job, link.url(unnamed), undo)
            record = link.store(unnamed)
            record.write(layout.RUN_ID_FILE, job["run_id"].encode())
            if job["store_dir"] or not job["store"]:
                outputs = f"{job['store_dir'] or job['record_dir']}/{OUTPUTS_DIR}"
                is_shared = self.is_shared(f"{job['store_dir'] or unnamed}/{layout.RUN_ID_FILE}", job["run_id"])
                job["shared_outputs"] = outputs if is_shared else None
            for warning in () if job["shared_outputs"] else draft.unshared_warnings:
                tell(f"warning: {warning}")
            record.write(JOB_FILE, encode_document(job))
            record.write(STATUS_FILE, encode_document(submitting.first_status(job).to_record()))
            link.call("copy", f"{run_dir}/{layout.LINKS_DIR}/{layout.CODE_LINK}", f"{unnamed}/{CODE_FILE}")

            def write_run(each: Link) -> None:
                folder = each.store(self.run_dir_on(each, job["run_id"]))
                folder.write(JOB_FILE, encode_document(job))
                folder.write(layout.START_SCRIPT, start_script().encode())
                if terms := job["hold"]:
                    kept = {name: cached.name for name, cached in draft.cached.items() if name != layout.CODE_LINK}
                    each.store(self.hold_dir_on(each, terms["key"])).write(HOLD_FILE, encode_document(terms))
                    each.call("link", self.root_on(each), layout.HOLD_PREFIX + terms["key"], kept)

            on_each(write_run, self.links)
            if not link.call("rename", unnamed, job["record_dir"]):
                raise home.name_in_use(name)
            undo.callback(_remove_quietly, self.job_type(self, name))
            # Before the launch, so that `status` lists the job although this process is killed.
            home.remember(name, self.name, self.place, plan.spec.project)
            self.launch(request, run_dir)
            link.store(run_dir).write(layout.LAUNCHED_FILE, b"")
            undo.pop_all()

    def is_shared(self, path: str, content: str) -> bool:
        """Whether every task will see this file, which has just been written on the first host."""
        return all(on_each(lambda link: content in link.call("tail", path), self.links))

    @abstractmethod
    def launch(self, request: Request, run_dir: str) -> None:
        """Start the supervisor and the daemons, or have them started."""


def _remove_quietly(job: RemoteJob) -> None:
    with suppress(BackendError):
        job.remove()
