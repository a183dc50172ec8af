"""From a rendered request to a running job, with `--if-exists` and `--resume` seen to."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator

from tfrun.backends import home, registry
from tfrun.backends.base import Backend, Request, Tell
from tfrun.control.handle import Handle
from tfrun.core.errors import NameInUse, NoSuchJob
from tfrun.formats.options import LOCAL
from tfrun.formats.plan import Plan
from tfrun.payload.call_function import RESULT_FILE


def render(plan: Plan) -> tuple[Backend, Request]:
    backend = registry.open_backend(plan["backend"], plan.settings)
    request = backend.render(plan)
    request.warnings[:0] = plan.warnings
    return backend, request


def start(backend: Backend, request: Request, tell: Tell) -> tuple[Handle, bool]:
    """Return the job's handle, and whether it is new: `--if-exists attach` may find it already there."""
    plan, name = request.plan, request.plan.spec.name
    existing = _holder_of(name, backend, plan["backend"]) if plan["name"] else None
    if existing and plan["if_exists"] == "attach":
        return existing, False
    if existing and plan["if_exists"] != "replace":
        raise home.name_in_use(name)
    with contextlib.ExitStack() as cleanup:
        # All that can fail comes before the old job is deleted, and that job may be the one to resume from.
        source = _resume_source(plan["resume"], backend) if plan["resume"] else None
        backend.stage(request, tell)
        if source:
            replaces_source = existing is not None and source.name == name
            if replaces_source:
                source.cancel()
            request.resume_dir = home.new_dir(home.RESUMING)
            cleanup.callback(shutil.rmtree, request.resume_dir, ignore_errors=True)
            _take_outputs(source, request.resume_dir, tell)
            if replaces_source:
                request.resume_dir = cleanup.enter_context(_kept_on_failure(request.resume_dir, name, tell))
        if existing:
            tell(f"Replacing the earlier {name}.")
            existing.delete()
        try:
            backend.submit(request, tell)
        except NameInUse:
            if plan["if_exists"] != "attach":
                raise
            return Handle(name, backend), False
    return Handle(name, backend), True


@contextlib.contextmanager
def _kept_on_failure(folder: str, name: str, tell: Tell) -> Iterator[str]:
    """Outputs whose job is about to be deleted. Where they go, they outlive even a client that is killed."""
    kept = os.path.join(home.private_dir("kept"), name + os.path.basename(folder))
    os.rename(folder, kept)
    try:
        yield kept
    except BaseException:
        tell(f"The outputs of the earlier {name} are kept in {kept}")
        raise
    shutil.rmtree(kept, ignore_errors=True)


def _holder_of(name: str, target: Backend, backend_name: str) -> Handle | None:
    """The job of that name on the backend being used. One elsewhere is never attached to or replaced."""
    with contextlib.suppress(NoSuchJob):
        target.status(name)
        return Handle(name, target)
    known = home.job_document(name)
    # Two clusters can each have a job of one name. A local one needs the folder that would note the other.
    if known and known["backend"] != backend_name and LOCAL in (known["backend"], backend_name):
        with contextlib.suppress(NoSuchJob):
            registry.backend_of(name).status(name)
            raise NameInUse(
                f"a job on the {known['backend']} backend is already named {name}. "
                f"Choose another --name, or remove that one: tfrun delete {name}"
            )
    return None


def _resume_source(name: str, target: Backend) -> Handle:
    try:
        backend = registry.backend_of(name) if home.job_document(name) else target
        backend.status(name)
    except NoSuchJob as error:
        raise NoSuchJob(f"--resume: {error}") from error
    return Handle(name, backend)


def _take_outputs(source: Handle, folder: str, tell: Tell) -> None:
    if not source.status().ended:
        tell(f"{source.name} is still running, so its newest checkpoint may be only half written.")
    source.backend.fetch(source.name, folder)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, RESULT_FILE))
    if not os.listdir(folder):
        tell(f"{source.name} left no outputs, so this job starts from nothing.")
