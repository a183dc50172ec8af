"""The steps of a submission that are the same on every backend."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfrun.backends import holds
from tfrun.backends.base import Request
from tfrun.backends.certificates import new_certificate
from tfrun.config.plan import Plan
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.job import JobSpec
from tfrun.core.ledger import Ledger
from tfrun.core.serialization import to_plain
from tfrun.core.status import JobStatus, job_status
from tfrun.core.world import Observed
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import OUTPUTS_DIR
from tfrun.runtime.record.job_document import JOB_FORMAT, JobDocument

if TYPE_CHECKING:
    from tfrun.backends.shipping import PackedProject
    from tfrun.runtime.holding import Access
    from tfrun.runtime.storage.store import Store


def new_document(
    plan: Plan,
    spec: JobSpec,
    store: str | None,
    outputs: str,
    shared_outputs: str | None,
    project: PackedProject | None,
) -> JobDocument:
    """The arguments are explained at JobDocument. With no `project`, the tasks run in the user's own folder."""
    return {
        "format": JOB_FORMAT,
        "backend": plan.options.backend,
        "run_id": os.urandom(6).hex(),
        "secret": os.urandom(24).hex(),
        "certificate": None if plan.kind.is_local else new_certificate(),
        "created_at": time.time(),
        "spec": to_plain(spec),
        "cut_off_s": plan.options.lost_timeout,
        "attachable": plan.kind.is_local,
        "store": store,
        "outputs": outputs,
        "shared_outputs": shared_outputs,
        "submitted": {"settings": plan.settings, "cwd": plan.cwd, "root": plan.options.project},
        "workspace": project.workspace if project else None,
        "notify": plan.options.notify,
        "hold": holds.terms_of(plan),
        "held": None,
    }


def new_access(hold_id: str) -> Access:
    return {"id": hold_id, "secret": os.urandom(24).hex(), "certificate": new_certificate(), "ips": []}


def first_status(document: JobDocument) -> JobStatus:
    """What the record says until the supervisor has written anything."""
    spec, now = JobSpec.from_plain(document["spec"]), document["created_at"]
    framework, ledger = FRAMEWORKS[spec.framework], Ledger.new(spec, now)
    return job_status(framework, spec, ledger, Observed(), now, document["backend"], document["outputs"])


def begin_outputs(request: Request, document: JobDocument, record_url: str, undo: contextlib.ExitStack) -> None:
    """Claim the job's folder in its `--store`, and put the outputs of `--resume` there, or else beside its record.

    Adds to `undo` what gives the folder up again. Raises BadInput or BackendError.
    """
    if document["store"]:
        _claim(request, document["store"], document["run_id"], undo)
    url = f"{document['store'] or record_url}/{OUTPUTS_DIR}"
    if not os.path.isabs(url):
        from tfrun.backends.locations import open_location

        with open_location(url, request.access) as store:
            send_resumed(request, store)
        return
    try:
        os.makedirs(url, exist_ok=True)
        # Entry by entry, so that the folder has the permissions that the store gives it.
        for name in os.listdir(request.resume_dir) if request.resume_dir else ():
            shutil.move(os.path.join(str(request.resume_dir), name), os.path.join(url, name))
    except OSError as error:
        raise BackendError(
            f"cannot write in {url} ({error.strerror}). Make room, or choose another --store."
        ) from error


def send_resumed(request: Request, store: Store) -> None:
    """Upload the outputs of `--resume`, if there are any. Raises StoreError."""
    from tfrun.packing.progress import progress_bar
    from tfrun.runtime.storage.folder import FolderStore
    from tfrun.runtime.storage.transfer import upload

    if request.resume_dir:
        folder = FolderStore(request.resume_dir)
        files = folder.list()
        with progress_bar("Sending the outputs to resume from", sum(info.size for info in files.values())) as advance:
            upload(folder, files, store, advance)


@contextlib.contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """Treat a scheduler's SIGTERM and a closed terminal as Ctrl-C, unless the program handles them itself."""
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [each for each in (signal.SIGTERM, signal.SIGHUP) if in_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _claim(request: Request, url: str, run_id: str, undo: contextlib.ExitStack) -> None:
    from tfrun.backends.locations import open_location
    from tfrun.runtime.storage import ownership
    from tfrun.runtime.storage.store import StoreError

    parent_url, _, name = url.rpartition("/")

    def give_up() -> None:
        with suppress(OSError, BackendError), open_location(parent_url or "/", request.access) as parent:
            ownership.remove(parent, name, run_id)

    with open_location(url, request.access) as folder:
        try:
            ownership.claim(folder, run_id)
        except ownership.Taken as error:
            raise BadInput(f"--store: {error}") from error
        except (OSError, StoreError) as error:
            raise BadInput(f"--store: cannot write in {url} ({error}). Choose another folder.") from error
    undo.callback(give_up)
