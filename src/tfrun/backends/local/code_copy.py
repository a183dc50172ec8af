"""The copy of a job's code in its folder, and what has been edited since. Agents load this, so it imports little."""

from __future__ import annotations

import os
import time
from typing import Any

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import settled_stamp
from tfrun.runtime.record.documents import read_document, write_document

COPY_DIR, _INDEX_FILE, _WRITES_FILE = "code", "snapshot.json", "code-writes"
_STATE_FILE = f"{_WRITES_FILE}-after-reads"
# For a job that runs in a folder of tfrun's own.
WORKING_FOLDER_STATE = "workdir.json"


class CodeCopy:
    def __init__(self, job_folder: str, index: dict[str, Any]) -> None:
        self.root: str = index["root"]
        self.stamps: dict[str, str] = index["stamps"]
        # Code that was found, but was past the snapshot's limits.
        self.left_out: list[str] = index["left_out"]
        self._jobs_dir = os.path.dirname(job_folder)
        self.folder, self.writes_path = os.path.join(job_folder, COPY_DIR), os.path.join(job_folder, _WRITES_FILE)

    @classmethod
    def read(cls, job_folder: str) -> CodeCopy | None:
        index = read_document(os.path.join(job_folder, _INDEX_FILE))
        return cls(job_folder, index) if index else None

    @staticmethod
    def write_index(job_folder: str, root: str, stamps: dict[str, str], left_out: list[str]) -> None:
        """List the saved files by their stamps. A file whose stamp is empty is always compared by content."""
        write_document(os.path.join(job_folder, _INDEX_FILE), {"root": root, "stamps": stamps, "left_out": left_out})

    def code_names(self) -> list[str]:
        """The saved files, but for those that the job itself wrote, moved or removed."""
        written: list[str] = []
        with suppress(FileNotFoundError):
            written = os.fsdecode(read_bytes(self.writes_path)).split("\0")
        prefixes = tuple({f"{name}/" for name in written})
        return [name for name in self.stamps if not (prefixes and f"{name}/".startswith(prefixes))]

    def edited(self) -> list[str]:
        stamps, now = self.stamps, time.time()
        touched = (
            name
            for name in self.code_names()
            if not stamps[name] or settled_stamp(f"{self.root}/{name}", now) != stamps[name]
        )
        return without_state_files(self._jobs_dir, self.root, list(filter(self._differs, touched)))

    def _differs(self, name: str) -> bool:
        path, saved = os.path.join(self.root, name), os.path.join(self.folder, name)
        try:
            return os.path.getsize(path) != os.path.getsize(saved) or read_bytes(path) != read_bytes(saved)
        except OSError:
            return os.path.exists(saved)


def without_state_files(jobs_dir: str, root: str, names: list[str]) -> list[str]:
    """Leave out the files that any job has read and then written. A job given an old copy would undo that write."""
    state = set()
    for job in os.listdir(jobs_dir) if any(not name.endswith(".py") for name in names) else ():
        with suppress(OSError):
            state.update(os.fsdecode(read_bytes(os.path.join(jobs_dir, job, _STATE_FILE))).split("\0"))
    return [name for name in names if os.path.join(root, name) not in state]


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
