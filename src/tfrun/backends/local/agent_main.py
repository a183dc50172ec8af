"""The entry point of an agent on this machine, and its Site."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Iterator

from tfrun.backends.local.code_copy import WORKING_FOLDER_STATE, CodeCopy, read_bytes
from tfrun.backends.local.document import LocalDocument
from tfrun.backends.local.scratch import SCRATCH_DIR
from tfrun.backends.local.spawning import SETTINGS_VARIABLE, SUPERVISOR_LOCK, is_locked
from tfrun.core.cluster import role_of
from tfrun.core.units import name_some
from tfrun.runtime.agent.agent import Agent
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.agent.site import Site
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import replacing
from tfrun.runtime.holding import HOLD_FILE, HOLDS_DIR, Hold
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import read_job

# Read by payload/hook/_tfrun_hook/saved_code.py.
_LISTING_VARIABLE = "TFRUN_SAVED_CODE"
_SHELL = r"(ba|da|k|z)?sh"


class LocalSite(Site):
    """Has each attempt run the submitted code, and saves what tasks make in a folder of tfrun's own."""

    enforce_memory = True

    def __init__(self, folder: str, task: str, port: int) -> None:
        job: LocalDocument = read_job(os.path.join(folder, JOB_FILE))
        super().__init__(
            task, Credentials.of(job), (LOOPBACK, job["port"]), os.path.join(folder, SCRATCH_DIR), job["python"]
        )
        self._job, self._folder, self.port = job, folder, port
        if terms := job["hold"]:
            held = os.path.join(os.path.dirname(os.path.dirname(folder)), HOLDS_DIR, terms["key"])
            self.hold = Hold(os.path.join(held, HOLD_FILE), held, terms["key"])
        self._listing = os.path.join(self.scratch_dir, "saved-code")
        self._code = CodeCopy.read(folder)
        self.saves = os.path.exists(os.path.join(folder, WORKING_FOLDER_STATE))
        # Saved code starts cold, so a fork server would only delay it.
        self.imports_framework = role_of(task) in job["warm_roles"] and not (self._code and self._code.edited())

    def supervisor_is_gone(self) -> bool:
        return not is_locked(os.path.join(self._folder, SUPERVISOR_LOCK))

    def starting(self, env: dict[str, str]) -> None:
        env[_LISTING_VARIABLE] = self._listing

    def launching(self, argv: list[str]) -> list[str]:
        code = self._code
        if code is None:
            return argv
        edited = code.edited()
        listing = os.fsencode("\0".join([code.root, code.folder, code.writes_path, *edited]))
        command, script = _with_saved_shell_script(argv, code, edited)
        with suppress(OSError), self._locked():
            # Tasks share the listing, and the one that changes it tells the user.
            before = read_bytes(self._listing) if os.path.exists(self._listing) else b""
            if listing != before:
                with replacing(self._listing) as file:
                    file.write(listing)
                self.notices += _notices(edited, script, argv[0] == self.python, [] if before else code.left_out)
        return command

    def save(self, running: bool) -> None:
        from tfrun.runtime.storage.working_folder import WorkingFolder

        job = self._job
        if job["restored_dir"] and not running:
            # All tasks work in the one folder, so it is saved once, under the first one's name.
            folder = WorkingFolder(job["restored_dir"], os.path.join(self._folder, WORKING_FOLDER_STATE))
            with self._locked():
                self.notices += folder.save(job["outputs"], next(iter(job["task_variables"])))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(os.path.join(self.scratch_dir, "code.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _with_saved_shell_script(argv: list[str], code: CodeCopy, edited: list[str]) -> tuple[list[str], str | None]:
    """If the command is an edited shell script, give the shell its saved text and the same `$0`. Name the script."""
    names = {os.path.realpath(os.path.join(code.root, name)): name for name in edited}
    at = 0
    if re.fullmatch(_SHELL, os.path.basename(argv[0])):
        at = next((at for at, word in enumerate(argv) if at and not re.fullmatch(r"-[euvxl]+", word)), 0)
    name = names.get(os.path.realpath(argv[at])) if at or os.sep in argv[0] else None
    if name is None:
        return argv, None
    text = os.fsdecode(read_bytes(os.path.join(code.folder, name)))
    first_line = re.match(rf"#! *((\S*/env +|\S*/){_SHELL}\b.*)", text)
    shell = argv[:at] or (first_line[1].split() if first_line else [])
    if not shell:
        return argv, None
    # bash leaves BASH_SOURCE unset for a text.
    return [*shell, "-c", re.sub(r"(\$\{?)BASH_SOURCE\b(\[0\])?", r"\g<1>0", text), *argv[at:]], name


def _notices(edited: list[str], shell_script: str | None, is_python: bool, left_out: list[str]) -> list[str]:
    # Only Python and the job's own command can be pointed at the copy.
    live = [name for name in edited if name.endswith((".sh", ".bash", ".zsh")) and name != shell_script]
    saved = [name for name in edited if name not in live]
    others = [] if is_python else [name for name in saved if not name.endswith(".py") and name != shell_script]
    notices = [
        saved and f"{name_some(saved)} changed after the job was submitted, so this attempt runs the copy saved then.",
        others and f"Only Python is given that copy. Any other program reads {name_some(others)} as it is now.",
        live and f"{name_some(live)} changed after the job was submitted. A shell that runs it reads it as it is now.",
        left_out
        and f"The project has too much code to save it all. Edits to {name_some(left_out)} will reach the job.",
    ]
    return [notice for notice in notices if isinstance(notice, str)]


def main() -> None:
    lock_fd, port, folder = os.environ.pop(SETTINGS_VARIABLE).split(" ", 2)
    # The lock tells that this agent lives, so the task must not inherit it.
    os.set_inheritable(int(lock_fd), False)
    os._exit(Agent(LocalSite(folder, sys.argv[-1], int(port))).run())
