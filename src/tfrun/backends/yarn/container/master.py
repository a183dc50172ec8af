"""The ApplicationMaster: the job's supervisor, with YARN for its platform and HDFS for its record."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import threading
import time
from functools import partial
from typing import Any, Callable

from tfrun.backends.yarn.container import exits, layout
from tfrun.backends.yarn.container.allocator import Allocator
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles
from tfrun.backends.yarn.container.hadoop_store import HadoopStore
from tfrun.backends.yarn.container.jvm import HadoopError, Jvm, explained, find_java
from tfrun.backends.yarn.container.managers import Managers
from tfrun.backends.yarn.container.recorder import StagingRecorder
from tfrun.backends.yarn.container.tokens import Tokens
from tfrun.core.errors import TfrunError
from tfrun.core.ledger import CANCELLED, FAILED, SUCCEEDED
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.net import threaded_server
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record import documents
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage import served
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.storage.stored_record import read_document
from tfrun.runtime.supervisor.inspector import Reply
from tfrun.runtime.supervisor.listener import raise_file_limit
from tfrun.runtime.supervisor.supervisor import Supervisor

_FINAL_STATUSES = {SUCCEEDED: "SUCCEEDED", FAILED: "FAILED", CANCELLED: "KILLED"}
_TOKENS_EXPIRED = "its delegation tokens expired, so it lost HDFS. Give a long job --keytab and --principal."
_CANCEL_LOOK_S = 0.5
_TURN_LOOK_S = 2.0
_CONCLUDE_TRIES = 8
# The rest of the container is for the JVM's own needs, and for Python.
_HEAP_SHARE = 0.4


class Master:
    def __init__(self, job: layout.YarnDocument) -> None:
        self._job, self._host = job, os.environ["NM_HOST"]
        self._jvm = _start_jvm(job)
        keytab = (os.path.abspath(layout.KEYTAB_FILE), job["principal"]) if job["principal"] else None
        self._tokens = Tokens(self._jvm, keytab, job["file_systems"])
        self._files = HadoopFiles(self._jvm)
        self._staging = HadoopStore(self._files, job["staging"])
        self._store = HadoopStore(self._files, job["hadoop_store"]) if job["hadoop_store"] else None
        self._managers = Managers(self._jvm, self._files, job)
        self._loop = Loop()
        # As in container_e07_1700000000000_0042_02_000001.
        self._attempt = int(os.environ["CONTAINER_ID"].split("_")[-2])

    def run(self) -> int:
        listener = threaded_server.listen(self._host)
        address = {"host": self._host, "port": listener.getsockname()[1]}
        survivors = self._managers.register(self._host, listener.getsockname()[1])
        last_status = self._left_behind(documents.STATUS_FILE)
        if last_status and JobStatus.from_plain(last_status).ended:
            return self._unregister(JobStatus.from_plain(last_status))
        self._recorder = StagingRecorder(layout.RECORD_DIR, self._job["run_id"], self._staging, self._store)

        def save_containers(containers: dict[str, Any]) -> None:
            self._recorder.save(layout.MASTER_FILE, {**address, "containers": containers})

        self._allocator = Allocator(self._managers, self._job, address, self._tokens.current, save_containers)
        self._allocator.adopt((self._left_behind(layout.MASTER_FILE) or {}).get("containers", {}), survivors)
        # A fork server is a second copy of the framework, whose virtual size would count against the container.
        with explained("read the node's configuration"):
            self._job["spec"]["warm"] &= not self._jvm.conf.getBoolean("yarn.nodemanager.vmem-check-enabled", True)
        # HDFS is written a moment late, so the record has an id, and the agents keep what a successor would miss.
        self._supervisor = Supervisor(
            self._job, self._loop, self._allocator, self._recorder, self._left_behind, str(self._attempt)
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
        if (trial := self._supervisor.job.trial) and trial.after:
            self._supervisor.is_my_turn = partial(self._have_ended, list(trial.after))
        if self._attempt > 1:
            self._supervisor.say("YARN has replaced the ApplicationMaster.")
        self._loop.on_signal(signal.SIGTERM, lambda: self._leave("YARN told it to stop"))
        for work in (self._beat, self._watch_for_cancel, self._renew_tokens):
            threading.Thread(target=work, daemon=True).start()
        return self._conclude(self._supervisor.run(listener))

    def _left_behind(self, name: str) -> dict[str, Any] | None:
        # The agents have copies of a ledger that is damaged.
        with suppress(documents.DamagedRecord):
            return read_document(self._staging, name) if self._attempt > 1 else None
        return None

    def _have_ended(self, jobs: list[str]) -> bool:
        """Drops from `jobs` those that have. One that has been deleted has too."""
        parent = self._job["staging"].rpartition("/")[0]
        while jobs:
            status = read_document(HadoopStore(self._files, f"{parent}/{jobs[-1]}"), documents.STATUS_FILE)
            if status and status["ended_at"] is None:
                time.sleep(_TURN_LOOK_S)
                return False
            jobs.pop()
        return True

    def _in_loop(self, function: Callable[..., object], *arguments: Any) -> None:
        self._loop.post(partial(function, *arguments))  # type: ignore[arg-type]

    def _beat(self) -> None:
        try:
            self._managers.keep_beating(partial(self._in_loop, self._allocator.hear))
        finally:
            self._in_loop(self._leave, "it lost the ResourceManager, or its JVM")

    def _renew_tokens(self) -> None:
        self._tokens.keep_fresh(partial(self._in_loop, self._supervisor.say))

    def _watch_for_cancel(self) -> None:
        for name, at_once in ((layout.CANCEL_FILE, False), (layout.CANCEL_NOW_FILE, True)):
            while not self._is_staged(name):
                time.sleep(_CANCEL_LOOK_S)
            self._in_loop(self._supervisor.cancel, at_once or self._is_staged(layout.CANCEL_NOW_FILE))

    def _is_staged(self, name: str) -> bool:
        try:
            return self._files.exists(f"{self._job['staging']}/{name}")
        except HadoopError as error:
            # This is for good: nothing can be recorded or saved any more, and no cancel would be seen.
            if "InvalidToken" in error.kinds and not self._job["principal"]:
                with suppress(HadoopError):
                    self._managers.unregister(_FINAL_STATUSES[FAILED], _TOKENS_EXPIRED)
                os._exit(1)
            return False

    def _arrived(self, request: Message, reply: Reply) -> None:
        self._allocator.arrived(request["container"], request["sidecar_port"])
        reply({"type": "done"})

    def _stopping(self, request: Message, reply: Reply) -> None:
        """Say whether a SIGTERM was for memory. Taken for a preemption, that would be restarted almost without end."""
        answer = {"type": "done", "for_memory": False}

        def ask_node() -> None:
            answer["for_memory"] = (
                self._managers.look_at(request["container"], request["node"]).status in exits.OUT_OF_MEMORY
            )

        self._loop.in_thread(ask_node, lambda error: reply(answer))

    def _leave(self, reason: str) -> None:
        # Without a word to the agents or the ResourceManager: the tasks run on, for the next ApplicationMaster.
        complain(f"the ApplicationMaster is leaving, because {reason}.")
        os._exit(128 + signal.SIGTERM)

    def _conclude(self, status: JobStatus) -> int:
        for _ in Backoff(0.25, 30, growth=2, tries=_CONCLUDE_TRIES):
            try:
                self._recorder.conclude(status)
                break
            except (StoreError, OSError) as error:
                complain(f"the end could not be recorded: {error}")
        return self._unregister(status)

    def _unregister(self, status: JobStatus) -> int:
        self._managers.unregister(
            _FINAL_STATUSES[status.state], f"The tfrun job {status.state.lower()}: {status.detail}"
        )
        self._jvm.close()
        return 0


def _start_jvm(job: layout.YarnDocument) -> Jvm:
    java = find_java(os.environ)
    if java is None:
        raise HadoopError("this node gives its containers no Java. Add JAVA_HOME to yarn.nodemanager.env-whitelist.")
    classpath = [*os.environ["CLASSPATH"].split(os.pathsep), f"{layout.AGENT_PYTHON}/{job['py4j_jar']}"]
    heap_mb = int(job["master"]["memory_mb"] * _HEAP_SHARE)
    return Jvm(java, classpath, [f"-Xmx{heap_mb}m", f"-Djava.io.tmpdir={tempfile.tempdir}"], sys.stderr.buffer)


def main(arguments: list[str]) -> int:
    # A node's /tmp is often small, and YARN does not clear it.
    tempfile.tempdir = os.path.abspath(layout.WORK_DIR)
    os.makedirs(layout.WORK_DIR, 0o700, exist_ok=True)
    raise_file_limit()
    try:
        return Master(layout.read_job()).run()
    except (TfrunError, StoreError) as error:
        # YARN quotes the end of stderr in the application's diagnostics.
        complain(f"{error}")
        return 1
