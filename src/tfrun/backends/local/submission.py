"""Making a local job's record and starting its supervisor: all of it, or nothing."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import socket
import subprocess
import sys
import time
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import CALL_INPUT, Request
from tfrun.backends.local.first_import import recipe_of
from tfrun.backends.local.rendering import LocalDetails
from tfrun.backends.local.scratch import make_scratch
from tfrun.backends.local.spawning import SUPERVISOR_LOCK, spawn, take_lock
from tfrun.core.errors import BadInput
from tfrun.core.ledger import Ledger
from tfrun.core.plain import to_plain
from tfrun.core.status import job_status
from tfrun.core.world import Observed
from tfrun.formats.plan import Plan
from tfrun.packing.folders import copy_folder
from tfrun.runtime.ports import LOOPBACK
from tfrun.runtime.record import JOB_FILE, OUTPUTS_DIR, STATUS_FILE, write_document

INPUTS_DIR = "inputs"


def submit(request: Request) -> subprocess.Popen[bytes]:
    """Return the process that detaches the supervisor, which exits at once and must be waited for."""
    plan, details = request.plan, request.details
    folder = home.job_dir(details.spec.name)
    if os.path.exists(folder):
        raise home.name_in_use(details.spec.name)
    with contextlib.ExitStack() as held, contextlib.ExitStack() as undo:
        # The record is built aside and renamed into place, which claims the name in one step.
        draft = home.new_dir(home.JOBS)
        undo.callback(shutil.rmtree, draft, ignore_errors=True)
        _make_outputs(request, draft, undo)
        try:
            # The supervisor inherits both, so the job can be found and called from this moment on.
            listener = held.enter_context(socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN))
            lock = take_lock(os.path.join(draft, SUPERVISOR_LOCK))
            assert lock is not None, "no other process knows of the draft"
            held.callback(os.close, lock)
            _write_record(plan, details, draft, listener.getsockname()[1])
            os.rename(draft, folder)
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            arguments = ["tfrun-supervisor", folder, str(listener.fileno())]
            starter = spawn(
                "supervisor_main", arguments, folder, "/", os.environ, [lock, listener.fileno()], detach=True
            )
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise home.name_in_use(details.spec.name) from error
            raise home.unwritable(error) from error
        undo.pop_all()
    return starter


def _make_outputs(request: Request, draft: str, undo: contextlib.ExitStack) -> None:
    store_dir = request.details.store_dir
    try:
        if store_dir:
            os.makedirs(store_dir, exist_ok=True)
            if os.listdir(store_dir):
                raise BadInput(f"--store: {store_dir} already holds files. Choose another --name, or move them away.")
        outputs = os.path.join(store_dir or draft, OUTPUTS_DIR)
        os.mkdir(outputs)
        undo.callback(shutil.rmtree, store_dir or outputs, ignore_errors=True)
        if request.resume_dir:
            # Not moved: if the job cannot start, they may be the only copy.
            copy_folder(request.resume_dir, outputs, _link)
    except OSError as error:
        if not store_dir:
            raise home.unwritable(error) from error
        raise BadInput(f"--store: cannot write in {store_dir} ({error.strerror}). Choose another folder.") from error


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _write_record(plan: Plan, details: LocalDetails, draft: str, port: int) -> None:
    spec, now = details.spec, time.time()
    make_scratch(draft, len(spec.tasks))
    os.mkdir(os.path.join(draft, INPUTS_DIR))
    for name, path in (plan["input"] or {}).items():
        os.symlink(path, os.path.join(draft, INPUTS_DIR, name))
    if plan.call:
        with open(os.path.join(draft, INPUTS_DIR, CALL_INPUT), "wb") as file:
            file.write(plan.call)
    inputs = os.path.join(home.job_dir(spec.name), INPUTS_DIR)
    variables = {"TFRUN_OUTPUT_DIR": details.outputs, "TFRUN_INPUT_DIR": inputs, "PWD": plan.cwd}
    if plan.pip_arguments or (plan["python"] and details.python != sys.executable):
        # So that a command's `python`, and the packages' own commands, are the job's.
        variables["PATH"] = os.pathsep.join([os.path.dirname(details.python), *os.get_exec_path()])
    document: dict[str, Any] = {
        "name": spec.name,
        "backend": plan["backend"],
        "where": {},
        "project": plan["project"],
        "started_in": os.getcwd(),
        "created_at": now,
        "cwd": plan.cwd,
        "settings": plan.settings,
        "restored_dir": plan.restored_dir,
        "spec": to_plain(spec),
        "local": {
            "run_id": os.urandom(8).hex(),
            "secret": os.urandom(24).hex(),
            "machine": socket.gethostname(),
            "port": port,
            "python": details.python,
            "store_dir": details.store_dir,
            "outputs": details.outputs,
            "variables": variables,
            "task_variables": details.task_variables,
            "recipes": {role.name: recipe_of(role.program, plan.cwd) for role in spec.roles if spec.warm},
        },
    }
    write_document(os.path.join(draft, JOB_FILE), document)
    status = job_status(spec, Ledger.new(spec, now), Observed(), now, plan["backend"], details.outputs)
    write_document(os.path.join(draft, STATUS_FILE), status.to_dict())
