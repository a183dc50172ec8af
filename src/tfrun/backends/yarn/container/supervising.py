"""A job's supervisor in the ApplicationMaster, with YARN for its platform and HDFS for its record."""

from __future__ import annotations

import os
import shutil
import socket
import threading
import time
from functools import partial
from typing import Any, Callable

from tfrun.backends.yarn.container import exits, layout
from tfrun.backends.yarn.container.allocator import Allocator
from tfrun.backends.yarn.container.application import Application
from tfrun.backends.yarn.container.hadoop_store import HadoopStore
from tfrun.backends.yarn.container.jvm import HadoopError, explained
from tfrun.backends.yarn.container.managers import News
from tfrun.backends.yarn.container.recorder import StagingRecorder
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record import documents
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage import served
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.storage.stored_record import read_document
from tfrun.runtime.supervisor.inspector import Reply
from tfrun.runtime.supervisor.supervisor import Supervisor

_TOKENS_EXPIRED = "its delegation tokens expired, so it lost HDFS. Give a long job --keytab and --principal."
_CANCEL_LOOK_S = 0.5
_TURN_LOOK_S = 2.0
_CONCLUDE_TRIES = 8


class _JobLoop(Loop):
    """A loop that gives its descriptors back, for a held ApplicationMaster, which makes one for each job."""

    def __del__(self) -> None:
        # Not at the job's end: a thread may still post to it, and would write to whatever had reused the descriptor.
        os.close(self._wake_read)
        os.close(self._wake_write)


class Run:
    def __init__(self, application: Application, job: layout.YarnDocument) -> None:
        self._application, self._job, self._loop = application, job, _JobLoop()
        self._files, self._managers = application.files, application.managers
        self._staging = HadoopStore(self._files, job["staging"])
        self._store = HadoopStore(self._files, job["hadoop_store"]) if job["hadoop_store"] else None
        self._has_ended = False
        # After `run`: the containers for the hold's next job, from `Allocator.hand_on`.
        self.containers: dict[str, Any] | None = {}
        # After `run`: the staging folder would not take the job's end.
        self.is_unrecorded = False

    def run(self, listener: socket.socket, survivors: list[str], held: dict[str, Any] | None = None) -> JobStatus:
        """Block until the end is recorded. `held` are the containers of the last job, if this process ran one."""
        application, address = self._application, {"host": self._application.host, "port": listener.getsockname()[1]}
        last_status = self._left_behind(documents.STATUS_FILE)
        if last_status and JobStatus.from_plain(last_status).ended:
            application.give_back(News([], [], survivors))
            return JobStatus.from_plain(last_status)
        record_dir = f"{layout.RECORD_DIR}/{self._job['run_id']}"
        self._recorder = StagingRecorder(record_dir, self._job["run_id"], self._staging, self._store)

        def save_containers(containers: dict[str, Any]) -> None:
            self._recorder.save(layout.MASTER_FILE, {**address, "containers": containers})

        self._managers.use(self._job)
        self._allocator = Allocator(self._managers, self._job, address, application.tokens.current, save_containers)
        self._allocator.adopt(held or (self._left_behind(layout.MASTER_FILE) or {}).get("containers", {}), survivors)
        # A fork server is a second copy of the framework, whose virtual size would count against the container.
        with explained("read the node's configuration"):
            limits_virtual_memory = application.jvm.conf.getBoolean("yarn.nodemanager.vmem-check-enabled", True)
        self._job["spec"]["warm"] &= not limits_virtual_memory
        # HDFS is written a moment late, so the record has an id, and the agents keep what a successor would miss.
        self._supervisor = Supervisor(
            self._job, self._loop, self._allocator, self._recorder, self._left_behind, str(application.attempt)
        )
        self._supervisor.requests.update(
            {layout.ARRIVED_REQUEST: self._arrived, layout.STOPPING_REQUEST: self._stopping}
        )
        # Files pass straight through to Hadoop, so a task needs no JVM of its own.
        self._supervisor.stores = {
            served.OUTPUTS: (self._store or self._staging).at(documents.OUTPUTS_DIR),
            served.FENCES: self._staging.at(documents.FENCES_DIR),
            served.RESCUE: self._staging.at(documents.OUTPUTS_DIR),
        }
        if self._job["held"]:
            # The keytab is not there, but in the hold's folder.
            self._supervisor.stores[served.ARCHIVES] = self._staging
        if (trial := self._supervisor.job.trial) and trial.after:
            self._supervisor.is_my_turn = partial(self._have_ended, list(trial.after))
        if application.attempt > 1 and held is None:
            self._supervisor.say("YARN has replaced the ApplicationMaster.")
        application.hear = partial(self._in_loop, self._allocator.hear)
        application.say = partial(self._in_loop, self._supervisor.say)
        application.start()
        threading.Thread(target=self._watch_for_cancel, daemon=True).start()
        status = self._supervisor.run(listener)
        application.hear, application.say, self._has_ended = application.give_back, complain, True
        self.containers = self._allocator.hand_on()
        self._conclude(status)
        self._recorder.close()
        shutil.rmtree(record_dir, ignore_errors=True)
        return status

    def _left_behind(self, name: str) -> dict[str, Any] | None:
        # The agents have copies of a ledger that is damaged.
        with suppress(documents.DamagedRecord):
            return read_document(self._staging, name) if self._application.attempt > 1 else None
        return None

    def _have_ended(self, jobs: list[str]) -> bool:
        """Whether all these jobs have ended or been deleted. Removes those that have from the list."""
        parent = self._job["staging"].rpartition("/")[0]
        while jobs:
            status = read_document(HadoopStore(self._files, f"{parent}/{jobs[-1]}"), documents.STATUS_FILE)
            # A newer job of that name is a retry, which may itself be waiting for this one.
            if status and status["ended_at"] is None and status["created_at"] < self._job["created_at"]:
                time.sleep(_TURN_LOOK_S)
                return False
            jobs.pop()
        return True

    def _in_loop(self, function: Callable[..., object], *arguments: Any) -> None:
        self._loop.post(partial(function, *arguments))  # type: ignore[arg-type]

    def _watch_for_cancel(self) -> None:
        for name, at_once in ((layout.CANCEL_FILE, False), (layout.CANCEL_NOW_FILE, True)):
            while not self._is_staged(name):
                if self._has_ended:
                    return
                time.sleep(_CANCEL_LOOK_S)
            self._in_loop(self._supervisor.cancel, at_once or self._is_staged(layout.CANCEL_NOW_FILE))

    def _is_staged(self, name: str) -> bool:
        try:
            return self._files.exists(f"{self._job['staging']}/{name}")
        except HadoopError as error:
            # This is for good: nothing can be recorded or saved any more, and no cancel would be seen.
            if "InvalidToken" in error.kinds and not self._job["principal"]:
                with suppress(HadoopError):
                    self._managers.unregister("FAILED", _TOKENS_EXPIRED)
                os._exit(1)
            return False

    def _arrived(self, request: Message, reply: Reply) -> None:
        self._allocator.arrived(request["container"], request["sidecar_port"])
        reply({"type": "done"})

    def _stopping(self, request: Message, reply: Reply) -> None:
        """Say whether a SIGTERM was for memory. Taken for a preemption, that would be restarted almost without end."""
        answer = {"type": "done", "for_memory": False}

        def ask_node() -> None:
            ending = self._managers.look_at(request["container"], request["node"])
            answer["for_memory"] = ending.status in exits.OUT_OF_MEMORY

        self._loop.in_thread(ask_node, lambda error: reply(answer))

    def _conclude(self, status: JobStatus) -> None:
        for _ in Backoff(0.25, 30, growth=2, tries=_CONCLUDE_TRIES):
            try:
                self._recorder.conclude(status)
                return
            except (StoreError, OSError) as error:
                complain(f"the end could not be recorded: {error}")
        self.is_unrecorded = True
