"""An agent in a pod."""

from __future__ import annotations

import atexit
import hashlib
import os
import socket
from collections.abc import Mapping
from typing import Any

from tfrun.backends.kubernetes.pod import layout
from tfrun.core.cluster import index_of, task_name
from tfrun.runtime import files
from tfrun.runtime.agent.agent import Agent
from tfrun.runtime.agent.journal import Journal, memory_limit_bytes
from tfrun.runtime.agent.workspace import WorkspaceSite
from tfrun.runtime.net import wire
from tfrun.runtime.net.messages import Facts, Predecessor
from tfrun.runtime.record.documents import CODE_FILE, FENCES_DIR, OUTPUTS_DIR
from tfrun.runtime.storage import served
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.storage.task_outputs import Stores

_CALL_TIMEOUT_S = 10.0


def task_at(position: int, counts: str) -> str:
    """Roles with equal pods share a Job, and take its indexes in turn. `counts` is like "chief=1,worker=4"."""
    for role, count in (part.split("=") for part in counts.split(",")):
        if position < int(count):
            return task_name(role, position)
        position -= int(count)
    raise ValueError(f"no task is left for this pod in {counts}")


def has_named_hosts(policy: Mapping[str, Any]) -> bool:
    """Whether a trainer restarts alone, and so needs an address that outlives its pod. An IP needs no wait for DNS."""
    return bool(set(policy["trainers"]) & set(policy["restart_alone"]))


def _gpu_packages() -> list[str]:
    library, _, requirement = os.environ.pop(layout.GPU_LIBRARY_VARIABLE, "").partition(" ")
    if not library:
        return []
    from ctypes.util import find_library

    return [] if find_library(library[len("lib") :].partition(".")[0]) == library else [requirement]


class PodSite(WorkspaceSite):
    port, bind_host = layout.TASK_PORT, ""

    def __init__(self, job: layout.PodDocument, group: str, counts: str, supervisor_ip: str = "") -> None:
        spec, position = job["spec"], int(os.environ["JOB_COMPLETION_INDEX"])
        name = layout.hold_name(job["held"]["id"]) if job["held"] else spec["name"]
        task, ip = task_at(position, counts), os.environ.pop("TFRUN_POD_IP")
        self._group, self._ip = group, ip
        self._addresses = layout.supervisor_addresses(job)
        supervisor = (supervisor_ip, layout.SUPERVISOR_PORT) if supervisor_ip else next(self._addresses)
        super().__init__(job, task, supervisor, layout.WORK_DIR, f"{layout.SECRET_DIR}/{CODE_FILE}")
        self.host = f"{group}-{position}.{name}" if has_named_hosts(spec["policy"]) else f"[{ip}]" if ":" in ip else ip
        self.peer_hosts, self.preemption_s = [name], float(os.environ.pop(layout.PREEMPTION_VARIABLE))
        self.orphaned_s, self.memory_bytes = layout.orphaned_s(job), memory_limit_bytes()
        self.pip_arguments += _gpu_packages()
        self._is_code_in_secret = os.path.exists(self.code_file)
        if not self._is_code_in_secret:
            self.code_file = f"{layout.ARCHIVES_DIR}/{self._workspace['code_sha256']}"
        self._journal = Journal(f"{layout.WORK_DIR}/journal.json")
        self._leads = task == task_name(spec["roles"][0]["name"], 0)
        atexit.register(self._journal.close)
        self._record_id = self._resupplied = ""
        self._attempt = 0

    def connect(self) -> socket.socket:
        try:
            return super().connect()
        except OSError:
            self.supervisor = next(self._addresses)
            raise

    def predecessor(self) -> Predecessor | None:
        previous = self._journal.predecessor()
        if previous and self.saves:
            # What the last agent had no time to save must reach the store before any peer reads from it.
            try:
                self.outputs.save(running=False)
            except (StoreError, OSError) as error:
                state = previous["state"]
                if state.get("exit_code") == 0 and not state.get("save_error"):
                    state["lost"] = f"its agent died, and its outputs could not be saved: {error}"
        return previous

    def note(self, placement: str, facts: Facts) -> None:
        self._attempt = facts["attempt"]
        self._journal.write(placement, facts)

    def welcomed(self, record_id: str) -> None:
        self._record_id = record_id

    def released(self, encoded_status: str) -> None:
        layout.write_termination_message(encoded_status)

    def fetch_code(self) -> None:
        """The client uploads large code, and the outputs to resume from, once the supervisor is running."""
        request = {"type": layout.SUPPLIED_REQUEST}
        missing = wire.ask(self.supervisor, self.credentials, request, _CALL_TIMEOUT_S)["missing"]
        if missing:
            raise StoreError(f"waiting for {missing}")
        if not os.path.exists(self.code_file):
            try:
                with files.replacing(self.code_file) as download:
                    self.served(served.ARCHIVES).get(os.path.basename(self.code_file), download)
            except FileNotFoundError as error:
                raise StoreError("waiting for the project's code to reach the supervisor") from error

    def install_packages(self, folder: str) -> bool:
        from tfrun.backends.kubernetes.pod.package_sharing import install_once

        install = super().install_packages
        if sum(role["count"] for role in self.job["spec"]["roles"]) == 1:
            return install(folder)
        # A group's pods have one image, which may be built for several processors.
        settings = sorted((name, value) for name, value in os.environ.items() if name.startswith("PIP_"))
        alike = repr([self._group, os.uname().machine, self.pip_arguments, settings]).encode()
        key = f"packages-{hashlib.sha256(alike).hexdigest()}"
        claims = self.served(served.ARCHIVES)
        return install_once(folder, lambda: install(folder), claims, key, self._ip, self.credentials)

    def prepare_outputs(self, attempt: int) -> None:
        self._follow_supervisor()
        super().prepare_outputs(attempt)

    def save(self, running: bool) -> None:
        self._follow_supervisor()
        super().save(running)

    def stores(self) -> Stores:
        store, rescue = layout.job_store(self.job, self.variables), self.served(served.RESCUE)
        if store is None:
            return super().stores()._replace(rescue=rescue, rescue_is_apart=False)
        return Stores(store.at(OUTPUTS_DIR), store.at(FENCES_DIR), rescue)

    def _follow_supervisor(self) -> None:
        """Give a new supervisor what its predecessor held: the code, and with no `--store` the outputs too."""
        record_id, name = self._record_id, os.path.basename(self.code_file)
        has_code = not self._is_code_in_secret and os.path.exists(self.code_file)
        if has_code and record_id != self._resupplied and index_of(self.task) < 2:
            archives = self.served(served.ARCHIVES)
            if name not in archives.list():
                with open(self.code_file, "rb") as file:
                    archives.put(name, file)
            self._resupplied = record_id
        if not self.job["store"]:
            self.outputs.use_store(record_id, self._attempt, self._leads)


def set_up() -> None:
    """Ready the process and the work folder for a task."""
    os.makedirs(layout.HOME_DIR, exist_ok=True)
    # A read-only root leaves no /tmp, which XLA and pip need.
    if not os.access(os.environ.get("TMPDIR", "/tmp"), os.W_OK):
        os.environ["TMPDIR"] = f"{layout.WORK_DIR}/tmp"
        os.makedirs(os.environ["TMPDIR"], exist_ok=True)
    # Pods of one job may run as different users, as on OpenShift, and share a volume through their group.
    os.umask(0o002)


def main(arguments: list[str]) -> int:
    set_up()
    return Agent(PodSite(layout.read_job(), *arguments)).run()
