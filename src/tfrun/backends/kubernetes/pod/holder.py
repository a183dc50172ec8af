"""A held pod, which runs the task of one job after another.

The hold's Service leads to the supervisor of the job that has taken the hold. A pod that is free keeps calling it, and
also calls whoever knocks at its own port, which is sooner.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import time
from typing import Any

from tfrun.backends.kubernetes.pod import agent, layout
from tfrun.runtime import files
from tfrun.runtime.agent.holder import Holder
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HELD_DIR, HOLD_FILE
from tfrun.runtime.net import wire
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.record.documents import JOB_FILE, read_document
from tfrun.runtime.record.job_document import JOB_FORMAT

_JOB_PATH = f"{layout.WORK_DIR}/{JOB_FILE}"
_FIRST_ENTRIES_PATH = f"{layout.WORK_DIR}/{HELD_DIR}/first-entries.json"
_POLL_S = 0.2
# A Service with no pod behind it may refuse a call, or drop it.
_CONNECT_TIMEOUT_S, _CALL_TIMEOUT_S = 0.1, 10.0


class _HeldPod:
    def __init__(self, group: str, counts: str, *temporary_dirs: str) -> None:
        self._group, self._counts, self._temporary_dirs = group, counts, temporary_dirs
        with open(f"{layout.SECRET_DIR}/{HOLD_FILE}") as file:
            self._access = json.load(file)
        task = agent.task_at(int(os.environ["JOB_COMPLETION_INDEX"]), counts)
        self._holder = Holder(layout.WORK_DIR, task, ("runtime", os.path.basename(layout.ARCHIVES_DIR)))
        # Listed once a pod: a later container finds in its volumes what a job has left.
        if not os.path.exists(_FIRST_ENTRIES_PATH):
            _write(_FIRST_ENTRIES_PATH, sorted(_entries_of(temporary_dirs)))
        with open(_FIRST_ENTRIES_PATH) as file:
            self._first_entries = set(json.load(file))
        # The hold's Service, and the supervisor that has knocked.
        self._host = self._caller = ""
        self._state: layout.HoldState = {"finished": "", "leaves_at": None, "code": ""}
        self._state.update(read_document(layout.HOLD_STATE_FILE) or {})  # type: ignore[typeddict-item]

    def run(self) -> None:
        # If there is one, the last container of this pod died in it, or just after it.
        job: Any = read_document(_JOB_PATH, JOB_FORMAT)
        if job and job["run_id"] == self._state["finished"]:
            self._clear()
            job = None
        while job := job or self._await_job():
            self._run(job)
            job = None

    def _run(self, job: layout.PodDocument) -> None:
        assert job["hold"] and job["workspace"]
        _write(_JOB_PATH, job)
        self._save(self._state["finished"], None, self._state["code"])
        agent.set_up()
        self._holder.run(job["hold"], lambda: agent.PodSite(job, self._group, self._counts, self._caller))
        code = job["workspace"]["code_sha256"]
        has_code = os.path.exists(f"{layout.ARCHIVES_DIR}/{code}")
        self._save(job["run_id"], time.time() + job["hold"]["seconds"], code if has_code else "")
        self._clear()

    def _clear(self) -> None:
        self._holder.clear()
        kept = {*self._first_entries, f"{layout.ARCHIVES_DIR}/{self._state['code']}"}
        mounts = _mount_points()
        for path in _entries_of((layout.ARCHIVES_DIR, *self._temporary_dirs)) - kept:
            # A job may have renamed a folder in which a claim is mounted.
            with suppress(OSError):
                if not any(files.is_inside(mount, path) for mount in mounts):
                    files.remove_tree(path)

    def _save(self, finished: str, leaves_at: float | None, code: str) -> None:
        self._state = {"finished": finished, "leaves_at": leaves_at, "code": code}
        _write(layout.HOLD_STATE_FILE, {"format": 1, **self._state})

    def _await_job(self) -> Any:
        """None when the hold has ended."""
        leaves_at = self._state["leaves_at"] or time.time() + self._access["first_wait_s"]
        with layout.listen(layout.OFFER_PORT) as listener:
            listener.settimeout(_POLL_S)
            while time.time() < leaves_at and not self._was_last_run():
                self._caller = ""
                with contextlib.suppress(OSError):
                    knock, address = listener.accept()
                    self._caller = address[0]
                    knock.close()
                with contextlib.suppress(OSError, wire.WireError):
                    # Looked up once, since a Service's address never changes.
                    self._host = self._host or _resolve(layout.supervisor_service(self._access["id"]))
                    if job := self._ask(self._caller or self._host):
                        return job
        return None

    def _ask(self, host: str) -> Any:
        sock = socket.create_connection((host, layout.OFFER_PORT), _CONNECT_TIMEOUT_S)
        sock.settimeout(_CALL_TIMEOUT_S)
        with wire.Call(sock, Credentials.of(self._access), serving=False) as call:
            return call.ask({"type": "next", "after": self._state["finished"]})["job"]

    def _was_last_run(self) -> bool:
        with contextlib.suppress(FileNotFoundError), open(layout.LAST_RUN_FILE) as file:
            return file.read().strip() == (self._state["finished"] or None)
        return False


def _resolve(name: str) -> str:
    return str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])


def _entries_of(folders: tuple[str, ...]) -> set[str]:
    return {f"{folder}/{name}" for folder in filter(os.path.isdir, folders) for name in os.listdir(folder)}


def _mount_points() -> list[str]:
    with open("/proc/self/mounts", "rb") as table:
        escaped = [line.split()[1] for line in table]
    return [os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), each)) for each in escaped]


def _write(path: str, document: Any) -> None:
    with files.replacing(path) as file:
        file.write(json.dumps(document).encode())


def main(arguments: list[str]) -> int:
    _HeldPod(*arguments).run()
    return 0
