"""An agent on a host."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import sys
from typing import Callable

from tfrun.backends.remote.host import layout
from tfrun.core.cluster import role_of
from tfrun.runtime import packages
from tfrun.runtime.agent.agent import Agent
from tfrun.runtime.agent.project_imports import import_folders, with_copy
from tfrun.runtime.agent.site import StartError
from tfrun.runtime.agent.workspace import WorkspaceSite
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HOLD_FILE, Hold
from tfrun.runtime.record.documents import FENCES_DIR, JOB_FILE, OUTPUTS_DIR
from tfrun.runtime.record.job_document import read_job
from tfrun.runtime.storage import served
from tfrun.runtime.storage.task_outputs import Stores


def linked(name: str) -> str:
    return os.path.realpath(os.path.join(layout.LINKS_DIR, name))


def base_python(named: str | None) -> str:
    """The Python of a job that ships none. Raises StartError."""
    found = shutil.which(named) if named else shutil.which("python") or shutil.which("python3") or sys.executable
    if found is None:
        raise StartError(f"{os.uname().nodename} has no {named}. Check --python, --environment and --setup.")
    return found


class HostSite(WorkspaceSite):
    echo, enforce_memory = False, True
    # Slurm ends a step with no SIGTERM, and kills its processes one by one.
    kill_settle_s = 0.1

    def __init__(
        self, task: str, work_dir: str, held_folder: str, address: str, port: str, supervisor: tuple[str, int]
    ) -> None:
        job: layout.RemoteDocument = read_job(JOB_FILE)
        super().__init__(job, task, supervisor, work_dir, linked(layout.CODE_LINK))
        if held_folder and (terms := job["hold"]):
            self.hold = Hold(os.path.join(layout.hold_dir(terms["key"]), HOLD_FILE), held_folder, terms["key"])
            # The fork server finds out, and is worth its start even for one attempt.
            self.imports_framework = True
        self.forwards_signals = job["backend"] != "slurm"
        self.host = self.bind_host = address
        self.port, self.peer_hosts = int(port), [address]
        self._is_store_a_folder = job["store_dir"] is not None
        python = job["pythons"][role_of(task)]
        self._environment = linked(python["link"]) if "link" in python else ""
        self._program = packages.overlay_python(self._environment) if self._environment else python.get("program")
        self.import_paths = [linked(python["editable_link"])] if "editable_link" in python else []
        self._project = job["submitted"]["settings"].get("first_project", job["submitted"]["root"])
        self._imported: list[tuple[str, str]] = []

    def prepare(self, attempt: int, tell: Callable[[str], None]) -> None:
        self.python = base_python(self._program)
        super().prepare(attempt, tell)
        if not self._imported and os.path.isdir(self._project):
            self._imported = import_folders(self.python, self.variables)

    def stores(self) -> Stores:
        if self.job["store"] is None or self._is_store_a_folder:
            return super().stores()
        from tfrun.runtime.storage.s3 import S3Store

        store = S3Store(self.job["store"], self.variables)
        return Stores(store.at(OUTPUTS_DIR), store.at(FENCES_DIR), self.served(served.RESCUE))

    def starting(self, env: dict[str, str]) -> None:
        super().starting(env)
        path = env.get("PYTHONPATH", "")
        if os.path.isdir(self._project) and (path := with_copy(path, self._imported, self._project, self._code_dir)):
            env["PYTHONPATH"] = path
        if packages.is_installed(self._environment or os.devnull):
            env.update(packages.library_variables(self._environment, env))

    def launching(self, argv: list[str]) -> list[str]:
        with suppress(OSError), open(self._path(layout.UNSAVED_FILE), "w"):
            pass
        return argv

    def save(self, running: bool) -> None:
        super().save(running)
        if not running:
            with suppress(FileNotFoundError):
                os.unlink(self._path(layout.UNSAVED_FILE))

    def told_to_stop(self) -> None:
        with suppress(FileNotFoundError), open(self._path(layout.NOTICE_FILE)) as file:
            notice = json.load(file)
            self.preemption_reason, self.preemption_s = notice["reason"], notice["grace_s"]


def main(task: str, token: str, work_dir: str, held_folder: str, address: str, port: str, *supervisor: str) -> int:
    site = HostSite(task, work_dir, held_folder, address, port, (supervisor[0], int(supervisor[1])))
    site.placement = token
    # The task goes on if its daemon is killed.
    with suppress(OSError):
        fcntl.flock(os.open(os.path.join(os.path.dirname(work_dir), layout.IN_USE_FILE), os.O_RDWR), fcntl.LOCK_SH)
    return Agent(site).run()
