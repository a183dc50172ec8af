"""A job on this machine. Its record is its folder in TFRUN_HOME, and a file lock shows that its supervisor lives."""

from __future__ import annotations

import os
import shutil
import socket
import threading
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, cast

from tfrun.backends import home
from tfrun.backends.base import CALL_INPUT, SavedJob, StoreFolder
from tfrun.backends.local.document import INPUTS_DIR, LocalDocument
from tfrun.backends.local.spawning import SUPERVISOR_LOCK, is_locked
from tfrun.backends.recorded import RecordedJob
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import LOG_FILE, OUTPUTS_DIR, STATUS_FILE, missing_document


class LocalJob(RecordedJob):
    poll_s = (0.05, 0.05)

    def __init__(self, name: str) -> None:
        super().__init__(name, home.job_dir(name))
        self._lock = os.path.join(self.folder, SUPERVISOR_LOCK)

    def ask_platform(self, last: JobStatus) -> JobStatus | Gone:
        if is_locked(self._lock):
            return last
        paths = (os.path.join(self.folder, name) for name in (STATUS_FILE, LOG_FILE))
        last_seen = max((os.path.getmtime(path) for path in paths if os.path.exists(path)), default=last.created_at)
        return Gone("its supervisor is gone: the machine restarted, or the process was killed", last_seen)

    def supervisor_address(self) -> tuple[str, int]:
        return LOOPBACK, self.document()["port"]

    def kill(self) -> None:
        from tfrun.backends.local.agents import sweep
        from tfrun.backends.local.scratch import clear_scratch

        if is_locked(self._lock):
            raise BackendError(f"{self.name} is still running and could not be stopped, so nothing was removed.")
        sweep(self.folder)
        clear_scratch(self.folder)

    def remove(self) -> None:
        restored_dir = home.readable_document(self.name).get("restored_dir")
        # Renamed first, so that nobody sees half a record.
        bin_dir = home.new_dir(home.JOBS)
        with suppress(FileNotFoundError):
            os.rename(self.folder, bin_dir)
        for folder in filter(None, [bin_dir, restored_dir]):
            shutil.rmtree(folder, ignore_errors=True)

    def rename(self, new_name: str) -> LocalJob:
        from tfrun.runtime.storage.folder import FolderStore

        try:
            FolderStore(os.path.join(self.folder, OUTPUTS_DIR)).make_links_relative()
            os.rename(self.folder, home.job_dir(new_name))
        except OSError as error:
            raise home.unwritable(error) from error
        return LocalJob(new_name)

    def renamed(self, document: Any, name: str, folder: StoreFolder | None, outputs: str) -> dict[str, Any]:
        if home.BROUGHT_HOME in document:
            return {**document, "name": name, home.BROUGHT_HOME: folder and asdict(folder)}
        return {**super().renamed(document, name, folder, outputs), "name": name}

    def missing(self, name: str) -> Exception:
        is_there = home.holds_local_job(self.name)
        return missing_document(os.path.join(self.folder, name)) if is_there else super().missing(name)

    def has_ended(self) -> bool:
        return not is_locked(self._lock)

    def pause(self, seconds: float) -> None:
        self._unlocked.wait(seconds)

    def reach_advice(self) -> str:
        machine = self.document()["machine"]
        return (
            f"It runs on {machine}." if machine != socket.gethostname() else "If its process is stopped, continue it."
        )

    def document(self) -> LocalDocument:
        return cast(LocalDocument, super().document())

    def store_folder(self) -> StoreFolder | None:
        document = home.readable_document(self.name)
        if home.BROUGHT_HOME in document:
            return document[home.BROUGHT_HOME] and StoreFolder(**document[home.BROUGHT_HOME])
        return super().store_folder()

    def saved(self, restore_code: bool) -> SavedJob:
        from tfrun.backends.local import saved_code

        document = self.document()
        if home.BROUGHT_HOME in document:
            raise BadInput(
                f"only the outputs and the log of {self.name} were kept. Give its command again, with --resume."
            )
        saved = saved_code.load(document, restore_code)
        with suppress(FileNotFoundError), open(os.path.join(self.folder, INPUTS_DIR, CALL_INPUT), "rb") as file:
            saved.call = file.read()
        return saved

    def code(self) -> dict[str, bytes]:
        from tfrun.backends.local import saved_code

        return saved_code.saved_files(self.folder)[1] or super().code()

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        from tfrun.backends.local import executing

        return executing.run(self.document(), self.status(), task, command, stdout)

    @cached_property
    def _unlocked(self) -> threading.Event:
        unlocked = threading.Event()

        def watch() -> None:
            try:
                is_locked(self._lock, wait=True)
            finally:
                unlocked.set()

        threading.Thread(target=watch, daemon=True).start()
        return unlocked
