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

from tfrun.backends import holds, home
from tfrun.backends.base import CALL_INPUT, Request
from tfrun.backends.local import saved_code
from tfrun.backends.local.document import INPUTS_DIR, LocalDocument
from tfrun.backends.local.scratch import make_scratch
from tfrun.backends.local.spawning import SUPERVISOR_LOCK, spawn
from tfrun.backends.submitting import begin_outputs, first_status
from tfrun.config.plan import Plan
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.holding import HOLD_FILE
from tfrun.runtime.locks import take_lock
from tfrun.runtime.record.documents import JOB_FILE, STATUS_FILE, write_document


def submit(request: Request) -> subprocess.Popen[bytes]:
    """Return the process that detaches the supervisor, which exits at once and must be waited for."""
    plan, document = request.plan, request.details
    folder = home.job_dir(plan.spec.name)
    if os.path.exists(folder):
        raise home.name_in_use(plan.spec.name)
    with contextlib.ExitStack() as held, contextlib.ExitStack() as undo:
        # The record is built aside and renamed into place, which claims the name in one step.
        draft = home.new_dir(home.JOBS)
        undo.callback(shutil.rmtree, draft, ignore_errors=True)
        begin_outputs(request, document, draft, undo)
        try:
            # The supervisor inherits both, so the job can be found and called from this moment on.
            listener = held.enter_context(socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN))
            lock = take_lock(os.path.join(draft, SUPERVISOR_LOCK))
            assert lock is not None, "no other process knows of the draft"
            held.callback(os.close, lock)
            _write_record(plan, document, draft, listener.getsockname()[1])
            saved_code.save(plan, draft, request.same_code_as)
            os.rename(draft, folder)
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            arguments = ["tfrun-supervisor", folder, str(listener.fileno())]
            starter = spawn(
                "supervisor_main", arguments, folder, "/", os.environ, [lock, listener.fileno()], detach=True
            )
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise home.name_in_use(plan.spec.name) from error
            raise home.unwritable(error) from error
        undo.pop_all()
    return starter


def _write_record(plan: Plan, document: LocalDocument, draft: str, port: int) -> None:
    make_scratch(draft, len(plan.spec.tasks))
    os.mkdir(os.path.join(draft, INPUTS_DIR))
    for name, path in (plan.options.input or {}).items():
        os.symlink(path, os.path.join(draft, INPUTS_DIR, name))
    if plan.call:
        with open(os.path.join(draft, INPUTS_DIR, CALL_INPUT), "wb") as file:
            file.write(plan.call)
    inputs, python = os.path.join(home.job_dir(plan.spec.name), INPUTS_DIR), document["python"]
    variables = {"TFRUN_OUTPUT_DIR": document["outputs"], "TFRUN_INPUT_DIR": inputs, "PWD": plan.cwd}
    if plan.pip_arguments or (plan.options.python and python != sys.executable):
        # So that a command's `python`, and the packages' own commands, are the job's.
        variables["PATH"] = os.pathsep.join([os.path.dirname(python), *os.get_exec_path()])
    if terms := document["hold"]:
        os.makedirs(held := holds.folder_of(terms["key"]), 0o700, exist_ok=True)
        write_document(os.path.join(held, HOLD_FILE), terms)
    document.update({"port": port, "variables": variables, "created_at": time.time()})
    write_document(os.path.join(draft, JOB_FILE), document, sync=True)
    write_document(os.path.join(draft, STATUS_FILE), first_status(document).to_dict())
