"""The Site of a task that has a work folder of its own, in which the agent lays out all that the task needs."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import sys
from functools import cached_property
from typing import Callable

from tfrun.core.cluster import TENSORBOARD, role_of
from tfrun.runtime import files
from tfrun.runtime.agent.kept_folders import KeptFolder
from tfrun.runtime.agent.site import Site, StartError
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.record.documents import OUTPUTS_DIR
from tfrun.runtime.record.job_document import JobDocument, Workspace
from tfrun.runtime.storage import served
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.storage.task_outputs import Stores, TaskOutputs

# In the work folder.
CODE_DIR, INPUTS_DIR, PACKAGES_DIR = "code", "inputs", "packages"
_TASK_FILE, _DONE_DIR, _PROGRESS_DIR = "task.json", "done", "input-progress"

Tell = Callable[[str], None]


def task_environment(work_dir: str) -> tuple[str, dict[str, str]]:
    """The folder and the variables of the task's last attempt, for `tfrun exec`. Raises OSError before the first."""
    with open(os.path.join(work_dir, _TASK_FILE)) as file:
        task = json.load(file)
    return task["folder"], task["env"]


def apply_changes(workspace: Workspace, code_dir: str) -> None:
    """Add the files that a held job has beside its archive."""
    if changes := workspace.get("changes"):
        files.unpack(io.BytesIO(base64.b64decode(changes["archive"])), code_dir)


class WorkspaceSite(Site):
    """Brings the code, inputs and packages before the first attempt, and keeps the outputs in the job's store."""

    prepares = echo = True

    def __init__(self, job: JobDocument, task: str, supervisor: tuple[str, int], work_dir: str, code_file: str) -> None:
        """`work_dir` is an absolute path that only this task uses. `code_file` is the project's archive."""
        super().__init__(task, Credentials.of(job), supervisor, work_dir, sys.executable)
        assert job["workspace"], "the job's code was packed"
        os.makedirs(work_dir, 0o700, exist_ok=True)
        self.job, self.code_file, self._workspace = job, code_file, job["workspace"]
        self.saves = role_of(task) != TENSORBOARD
        self.cut_off_s, self.orphaned_s = job["cut_off_s"], max(self.orphaned_s, 2 * job["cut_off_s"])
        # What the task will have of the variables that say how to reach S3 and a package index.
        role = next(role for role in job["spec"]["roles"] if role["name"] == role_of(task))
        self.variables = {**os.environ, **role["env"]}
        self.pip_arguments = list(self._workspace["pip_arguments"])
        # Folders for the end of PYTHONPATH.
        self.import_paths: list[str] = []
        self._code_dir = self._path(CODE_DIR)
        self._start_dir = os.path.normpath(os.path.join(self._code_dir, self._workspace["workdir"]))

    @cached_property
    def outputs(self) -> TaskOutputs:
        """Opened when first needed, since a store's settings may be refused."""
        shared = self.job["shared_outputs"]
        working = None if self._workspace["in_image_folder"] else self._code_dir
        folder, stores = (shared, None) if shared else (self._path(OUTPUTS_DIR), self.stores())
        return TaskOutputs(self.task, folder, stores, working, self.scratch_dir, self.notices)

    def stores(self) -> Stores:
        """Where outputs go that are not in a shared folder. By default the supervisor serves these stores."""
        rescue = self.served(served.RESCUE) if self.job["store"] else None
        return Stores(self.served(served.OUTPUTS), self.served(served.FENCES), rescue)

    def served(self, name: str) -> served.SupervisorStore:
        return served.SupervisorStore(lambda: self.supervisor, self.credentials, name)

    def fetch_code(self) -> None:
        """Make `code_file` exist, if the platform does not bring it. Raises as `prepare` does."""

    def install_packages(self, folder: str) -> bool:
        """Return whether all that was installed is in that folder. Raises as `prepare` does."""
        from tfrun.runtime import packages

        packages.install(self.python, folder, self.pip_arguments, self._start_dir, may_use_uv=True)
        return packages.is_self_contained(folder)

    def prepare(self, attempt: int, tell: Tell) -> None:
        try:
            for step in (self._unpack_code, self._bring_inputs, self._install_packages):
                # So that an agent which is started here again goes on where the last one was.
                mark = self._path(f"{_DONE_DIR}/{step.__name__}")
                if not os.path.exists(mark):
                    step(tell)
                    with files.replacing(mark):
                        pass
            if self.pip_arguments:
                self.python = self._path(f"{PACKAGES_DIR}/bin/python")
            self.prepare_outputs(attempt)
        except StoreError as error:
            if error.permanent:
                raise StartError(str(error)) from error
            raise
        except (PermissionError, ValueError) as error:
            raise StartError(f"its files could not be put in place: {error}") from error

    def prepare_outputs(self, attempt: int) -> None:
        self.outputs.prepare(attempt)

    def starting(self, env: dict[str, str]) -> None:
        if not self._workspace["in_image_folder"]:
            os.makedirs(self._start_dir, exist_ok=True)
            os.chdir(self._start_dir)
        folder = os.getcwd() if self._workspace["in_image_folder"] else self._start_dir
        env.update(TFRUN_OUTPUT_DIR=self.outputs.folder, TFRUN_INPUT_DIR=self._path(INPUTS_DIR), PWD=folder)
        if self.python != sys.executable:
            env["PATH"] = os.pathsep.join([os.path.dirname(self.python), *os.get_exec_path(env)])
        if self.pip_arguments:
            from tfrun.runtime import packages

            env.update(packages.library_variables(self._path(PACKAGES_DIR), env))
        own = [os.path.join(self._code_dir, path) for path in self._workspace["import_paths"]]
        if own or self.import_paths:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*own, env.get("PYTHONPATH"), *self.import_paths]))
        with suppress(OSError), files.replacing(self._path(_TASK_FILE)) as file:
            file.write(json.dumps({"folder": folder, "env": env}).encode())

    def save(self, running: bool) -> None:
        self.outputs.save(running)

    def rescue(self) -> None:
        self.outputs.rescue()

    def leaving(self) -> None:
        for kept in filter(None, map(self._kept, (CODE_DIR, PACKAGES_DIR))):
            kept.leave()

    def _unpack_code(self, tell: Tell) -> None:
        self.fetch_code()
        sha256, kept = self._workspace["code_sha256"], self._kept(CODE_DIR)
        missing = kept.take(sha256) if kept else None
        if missing is None or missing:
            with open(self.code_file, "rb") as file:
                digest = hashlib.sha256()
                for chunk in iter(lambda: file.read(2**20), b""):
                    digest.update(chunk)
                if digest.hexdigest() != sha256:
                    raise StartError("the project's code was damaged on its way. Submit the job again.")
                file.seek(0)
                files.unpack(file, self._code_dir, missing.__contains__ if missing else bool)
            if kept:
                kept.record(sha256)
        apply_changes(self._workspace, self._code_dir)

    def _bring_inputs(self, tell: Tell) -> None:
        os.makedirs(self._path(INPUTS_DIR), exist_ok=True)
        for name, source in self._workspace["inputs"].items() if role_of(self.task) != TENSORBOARD else ():
            target = self._path(f"{INPUTS_DIR}/{name}")
            if "url" in source:
                from tfrun.runtime.storage.s3.inputs import copy_input

                tell(f"copying {source['url']}")
                copy_input(source["url"], self.variables, target, self._path(f"{_PROGRESS_DIR}/{name}"))
            elif not os.path.exists(self._path(source["path"])):
                raise StartError(f"--input {name}: {source['shown']} does not exist. Check the path.")
            elif not os.path.lexists(target):
                os.symlink(self._path(source["path"]), target)

    def _install_packages(self, tell: Tell) -> None:
        if not self.pip_arguments:
            return
        identity, kept = self._workspace.get("packages_id", ""), self._kept(PACKAGES_DIR)
        if kept and kept.take(identity) == set():
            return
        tell("installing packages")
        # pip's settings and the proxy are often given with -e.
        for name, value in self.variables.items():
            if name.startswith("PIP_") or name.lower().endswith("_proxy"):
                os.environ[name] = value
        os.makedirs(self._start_dir, exist_ok=True)
        if self.install_packages(self._path(PACKAGES_DIR)) and kept:
            kept.record(identity)

    def _kept(self, name: str) -> KeptFolder | None:
        spared = ("__pycache__",) if name == PACKAGES_DIR else ()
        return self.hold and KeptFolder(self._path(name), f"{self.hold.folder}/{self.task}.{name}", spared)

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.scratch_dir, name))
