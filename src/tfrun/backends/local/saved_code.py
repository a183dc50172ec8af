"""Saving a local job's code as it is submitted, and restoring it for `rerun`."""

from __future__ import annotations

import os
import shutil

from tfrun.backends import holds, home
from tfrun.backends.base import SavedJob
from tfrun.backends.local.code_copy import COPY_DIR, WORKING_FOLDER_STATE, CodeCopy, read_bytes, without_state_files
from tfrun.backends.local.document import LocalDocument
from tfrun.config.layers import job_and_roles
from tfrun.config.plan import Plan
from tfrun.core.job import SCRIPT
from tfrun.core.units import name_some
from tfrun.packing import snapshot
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside, list_files
from tfrun.runtime.record.documents import UnreadableRecord, read_document, write_document

# The first release kept the Python files' text in this document.
_CODE_FILE = "code.json"
# In a folder of restored code, this names the folder that the code stands for.
_ORIGIN_FILE = ".tfrun-origin.json"


def save(plan: Plan, folder: str, same_as: str) -> None:
    """Copy the job's code into its folder, before any task starts. Raises OSError."""
    copy, restored = os.path.join(folder, COPY_DIR), plan.restored_dir
    if restored and (origin := _origin_of(restored)):
        names = [name for name in list_files(restored) if not name.startswith((_ORIGIN_FILE, ".tfrun/"))]
        for name in names:
            _write(copy, name, read_bytes(os.path.join(restored, name)))
        CodeCopy.write_index(folder, origin, dict.fromkeys(names, ""), left_out=[])
    elif restored:
        from tfrun.runtime.storage.working_folder import WorkingFolder

        WorkingFolder(restored, os.path.join(folder, WORKING_FOLDER_STATE)).mark()
    else:
        programs = list(dict.fromkeys(role.program for role in plan.spec.roles))
        beside = [os.path.dirname(program.target) for program in programs if program.kind == SCRIPT]
        folders = [*beside, plan.cwd, plan.options.project]
        root, skipped = os.path.commonpath(folders), [home.home_dir(), *filter(None, [plan.options.store])]
        taken = snapshot.take(root, programs, plan.cwd, folders, skipped, copy, _last_copy(plan, root))
        if same_as and (first := CodeCopy.read(home.job_dir(same_as))):
            for name in first.code_names():
                if not first.stamps[name] or first.stamps[name] != taken.stamps.get(name):
                    _write(copy, name, read_bytes(os.path.join(first.folder, name)))
                    taken.stamps[name] = first.stamps[name]
        CodeCopy.write_index(folder, root, taken.stamps, taken.left_out)


def _last_copy(plan: Plan, root: str) -> snapshot.Earlier | None:
    """The saved code of the last job that had this one's hold, if it is of the same folder."""
    terms = holds.terms_of(plan)
    with suppress(UnreadableRecord):
        code = CodeCopy.read(home.job_dir(name)) if terms and (name := holds.last_job(terms["key"])) else None
        if code and code.root == root:
            return snapshot.Earlier(code.folder, {name: code.stamps[name] for name in code.code_names()})
    return None


def stand_in_for(root: str, restored: str) -> None:
    """Have a job that is given the restored folder run in `root`, with that folder's files as its saved code."""
    write_document(os.path.join(restored, _ORIGIN_FILE), {"root": root})


def load(document: LocalDocument, restore_code: bool) -> SavedJob:
    name, restored_dir = document["name"], document["restored_dir"] or ""
    origin = _origin_of(restored_dir) if restored_dir else None

    def at_origin(path: str) -> str:
        """The first release ran a rerun in its restored folder."""
        return origin + path.removeprefix(restored_dir) if origin and is_inside(path, restored_dir) else path

    saved = SavedJob(document["submitted"]["settings"], at_origin(document["submitted"]["cwd"]))
    for holder in job_and_roles(saved.settings):
        if "program" in holder and holder["program"]["kind"] == SCRIPT:
            holder["program"]["target"] = at_origin(holder["program"]["target"])
    if restored_dir and not origin and os.path.isdir(restored_dir):
        # That folder is the only copy of the code, and goes when its job is deleted.
        saved.moved = (restored_dir, home.new_dir(home.RESTORED))
        shutil.copytree(restored_dir, saved.moved[1], symlinks=True, dirs_exist_ok=True)
    elif restore_code:
        root, files = saved_files(home.job_dir(name))
        root = at_origin(root)
        changed = [each for each, content in files.items() if _differs(os.path.join(root, each), content)]
        if edited := without_state_files(os.path.dirname(home.job_dir(name)), root, changed):
            saved.moved = (root, home.new_dir(home.RESTORED))
            for each in (files.keys() - changed) | set(edited):
                _write(saved.moved[1], each, files[each])
            saved.note = f"{name_some(edited)} changed after {name} started, so the copy saved then is run."
    return saved


def saved_files(job_folder: str) -> tuple[str, dict[str, bytes]]:
    """The folder that the code was in, and each file's content."""
    if code := CodeCopy.read(job_folder):
        return code.root, {name: read_bytes(os.path.join(code.folder, name)) for name in code.code_names()}
    old = read_document(os.path.join(job_folder, _CODE_FILE)) or {"root": job_folder, "files": {}}
    return old["root"], {name: text.encode(errors="surrogateescape") for name, text in old["files"].items()}


def _differs(path: str, content: bytes) -> bool:
    try:
        return os.path.getsize(path) != len(content) or read_bytes(path) != content
    except OSError:
        return True


def _origin_of(restored: str) -> str | None:
    origin = read_document(os.path.join(restored, _ORIGIN_FILE))
    return origin["root"] if origin else None


def _write(folder: str, name: str, content: bytes) -> None:
    with open(snapshot.private_file(folder, name), "wb") as file:
        file.write(content)
