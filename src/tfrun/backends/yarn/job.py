"""A job on YARN. Its record is its staging folder, so only `exec` and `ask` need to reach the cluster's nodes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from tfrun.backends import executing, home
from tfrun.backends.base import ASK_TIMEOUT_S
from tfrun.backends.recorded import Outage, RecordedJob
from tfrun.backends.yarn.application_status import interpret
from tfrun.backends.yarn.container import layout
from tfrun.backends.yarn.container.jvm import HadoopError
from tfrun.backends.yarn.holds import Hold
from tfrun.backends.yarn.session import Session
from tfrun.config.backends import YARN
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import WireError, dial
from tfrun.runtime.record.documents import STATUS_FILE, UnreadableRecord
from tfrun.runtime.storage.store import Store

_FIREWALL = "If a firewall lies between, run this on a machine that can reach the cluster's nodes."


class YarnJob(RecordedJob):
    poll_s = (0.15, 2.0)

    def __init__(self, session: Session, where: Mapping[str, Any], root: str, name: str) -> None:
        super().__init__(name, f"{root}/jobs/{name}")
        self.session, self._where, self._root = session, where, root

    @cached_property
    def record(self) -> Store:
        return self.session.store(self.folder)

    def ask_platform(self, last: JobStatus) -> JobStatus | Gone:
        try:
            return interpret(last, self.session.report(self._application_id()), time.time())
        except HadoopError as error:
            return replace(last, detail=f"as last recorded; {error}")

    def supervisor_address(self) -> tuple[str, int]:
        master = self._master()
        return master["host"], master["port"]

    def kill(self) -> None:
        with suppress(UnreadableRecord):
            run_id, application_id = self._run_id(), self._application_id()
            if run_id == application_id:
                self.session.kill(application_id)
            else:
                Hold(self.session, self._root, application_id).kill_if_taken_by(run_id)
        self.session.files.remove(f"{self.folder}/{layout.KEYTAB_FILE}")

    def remove(self) -> None:
        self.session.files.remove(self.folder)
        self.forget()

    def rename(self, new_name: str) -> YarnJob:
        new = YarnJob(self.session, self._where, self._root, new_name)
        self.session.files.rename(self.folder, new.folder, replace=False)
        self.forget()
        home.remember(new_name, YARN, self.session.place(self._root), "")
        return new

    def forget(self) -> None:
        home.forget(self.name, self.session.place(self._root))

    def missing(self, name: str) -> Exception:
        return home.no_such_job(self.name, "on YARN")

    def outage(self, timeout_s: float | None) -> Outage:
        return Outage(timeout_s, lambda: self.session.jvm.is_alive)

    def reach_advice(self) -> str:
        return "It is at {}:{}. {}".format(*self.supervisor_address(), _FIREWALL)

    def access(self) -> Mapping[str, Any]:
        return {"where": dict(self._where)}

    def document(self) -> layout.YarnDocument:
        return cast(layout.YarnDocument, super().document())

    def cancel(self, at_once: bool) -> None:
        if self._last_status().ended:
            return
        is_marked = self._mark_cancelled(at_once)
        try:
            state = self.session.report(self._application_id()).state
        except HadoopError:
            # An ApplicationMaster reads the mark with no ResourceManager.
            if is_marked:
                return
            raise
        # With no ApplicationMaster, nobody would read that until the queue has room for one.
        if state != "RUNNING":
            self.session.kill(self._application_id())
        elif not is_marked and at_once:
            self.kill()
        elif not is_marked:
            super().cancel(at_once)

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        has_left_hold = self.document()["held"] and self.has_ended()
        container = None if has_left_hold else self._master()["containers"].get(task)
        if container is None:
            raise BadInput(f"{task} of {self.name} has no container. `tfrun why {self.name}` says why.")
        host, port = container["node"].rpartition(":")[0], container[layout.SIDECAR_KEY]
        try:
            with dial((host, port), layout.sidecar_credentials(self.document()), ASK_TIMEOUT_S) as call:
                return executing.run(call, task, command, stdout)
        except BrokenPipeError:
            raise  # Our own stdout, as after `| head`.
        except (OSError, WireError) as error:
            raise BackendError(f"{self.name} does not answer at {host}:{port} ({error}). {_FIREWALL}") from error

    def _mark_cancelled(self, at_once: bool) -> bool:
        """Return False if the quota leaves no room for the mark."""
        try:
            for name in (layout.CANCEL_NOW_FILE, layout.CANCEL_FILE)[not at_once :]:
                self.session.files.create(f"{self.folder}/{name}").close()
        except HadoopError as error:
            if "NSQuotaExceededException" not in error.kinds:
                raise
            return False
        return True

    def _application_id(self) -> str:
        return layout.application_of(self._run_id())

    def _run_id(self) -> str:
        """The status has it too, in case the job's own document is damaged."""
        return str(self._read_or_empty(STATUS_FILE).get("application_id") or self.document()["run_id"])

    def _master(self) -> dict[str, Any]:
        master = self.read(layout.MASTER_FILE)
        if master is None:
            raise BackendError(f"{self.name} has no ApplicationMaster: it is {self.status().state}.")
        return master
