"""From a rendered request to a running job, with `--if-exists` and `--resume` seen to."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable

from tfrun.backends import holds, home, registry
from tfrun.backends.base import Backend, Request, Tell
from tfrun.client.handle import Handle
from tfrun.config.backends import BACKENDS
from tfrun.config.plan import Plan
from tfrun.core.errors import BadInput, NameInUse, NoSuchJob
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import UnreadableRecord


def render(plan: Plan) -> tuple[Backend, Request]:
    backend = registry.open_backend(plan.options.backend, plan.settings)
    request = backend.render(plan)
    request.warnings[:0] = plan.warnings
    return backend, request


def begin(plan: Plan, warn: Callable[..., None], tell: Tell) -> tuple[Handle, str]:
    """Render and start a job. Return it with the line that announces it."""
    backend, request = render(plan)
    warn(*request.warnings)
    job, is_new = start(backend, request, tell)
    return job, opening_line(job, request, is_new)


def opening_line(job: Handle, request: Request, is_new: bool) -> str:
    return f"Starting {job.name} {request.summary}." if is_new else f"Attaching to {job.name}, which already exists."


def start(backend: Backend, request: Request, tell: Tell) -> tuple[Handle, bool]:
    """Return the job's handle, and whether it is new: `--if-exists attach` may find it already there."""
    plan, name = request.plan, request.plan.spec.name
    home.clear_abandoned()
    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as unless_started:
        if plan.options.if_exists != "fail":
            cleanup.enter_context(home.name_lock(name))
        exists = bool(plan.options.name) and _exists(name, backend, plan.options.backend)
        if exists and plan.options.if_exists == "attach":
            return Handle(name, backend), False
        if exists and plan.options.if_exists != "replace":
            raise home.name_in_use(name)
        if plan.options.name and not (exists or plan.spec.trial):
            _refuse_name_of_sweep(name)
        # What can be checked is checked before the old job is stopped.
        source = None
        if plan.options.resume:
            from tfrun.client import resuming

            source = resuming.find_source(plan.options.resume, backend)
        if terms := holds.terms_of(plan):
            # Two commands at once would both find the hold free.
            cleanup.enter_context(home.name_lock(f"hold.{terms['key']}"))
            _release_other_shapes(plan, terms["key"], backend, tell)
        unless_started.callback(backend.unstage, request)
        backend.stage(request, tell)
        if exists and request.store_url:
            _check_store(backend, name, request.store_url, request)
        if source:
            if exists and isinstance(source, Handle) and source.name == name:
                with suppress(UnreadableRecord):
                    source.cancel()
            request.resume_dir = home.new_dir(home.RESUMING)
            cleanup.callback(shutil.rmtree, request.resume_dir, ignore_errors=True)
            own = {"env": plan.spec.roles[0].env, "is_callers": "env" not in request.access}
            access = {**own, **request.access}
            resuming.copy_source(source, request.resume_dir, access, tell)
        if exists:
            _replace(backend, name, tell)
        elif home.BROUGHT_HOME in home.readable_document(name):
            # Only the outputs of an earlier job on a cluster are left. It no longer holds the name there.
            _replace(registry.local_backend(), name, tell)
        try:
            backend.submit(request, tell)
        except NameInUse:
            if plan.options.if_exists != "attach":
                raise
            return Handle(name, backend), False
        unless_started.pop_all()
    if terms:
        holds.remember(request, terms, backend.place)
    return Handle(name, backend), True


def _refuse_name_of_sweep(name: str) -> None:
    """Raise NameInUse if a sweep has the name. The verbs look for a job first, so it would hide the sweep."""
    from tfrun.client import known_sweeps

    if known_sweeps.exists(name):
        raise NameInUse(
            f"a sweep is already named {name}, so a job cannot be. "
            f"Choose another --name, or remove the sweep: tfrun delete {name}"
        )


def _release_other_shapes(plan: Plan, key: str, backend: Backend, tell: Tell) -> None:
    """End the project's other holds in this place, which could keep the new job from getting its machines."""
    from tfrun.client.holding import release

    own = plan.spec.project, plan.options.backend, backend.place
    for job in release(lambda note: (note.project, note.backend, note.where) == own and note.key != key):
        tell(f"Released what {job} held, since this job needs other machines.")


def _exists(name: str, target: Backend, backend_name: str) -> bool:
    """Whether the backend being used has a job of that name. One elsewhere is never attached to or replaced."""
    with suppress(NoSuchJob):
        target.open(name)
        return True
    known = home.job_document(name)
    # Two clusters can each have a job of one name. A local one needs the folder that would note the other.
    if (
        known
        and known["backend"] != backend_name
        and any(BACKENDS[each].is_local for each in (known["backend"], backend_name))
    ):
        with suppress(NoSuchJob):
            registry.backend_of(name).open(name)
            if home.BROUGHT_HOME not in known:
                raise NameInUse(
                    f"a job on the {known['backend']} backend is already named {name}. "
                    f"Choose another --name, or remove that one: tfrun delete {name}"
                )
    return False


def _check_store(backend: Backend, name: str, url: str, request: Request) -> None:
    """Refuse a store's folder that will still hold files once the old job has made way."""
    from tfrun.backends.locations import open_location
    from tfrun.runtime.storage import ownership

    old = backend.open(name).store_folder()
    with open_location(url, request.access) as store:
        owner = old and ownership.owner_of(store, old.run_id, old.created_at)
        is_old_jobs = old and old.url == url and owner in (ownership.Owner.THIS_RUN, ownership.Owner.REMOVING)
        if not is_old_jobs and store.list():
            raise BadInput(f"--store: {ownership.Taken(store)}")


def _replace(backend: Backend, name: str, tell: Tell) -> None:
    from tfrun.client.deleting import set_aside

    tell(f"Replacing the earlier {name}.")
    # It may have been deleted meanwhile.
    with suppress(NoSuchJob):
        if new_name := set_aside(backend.open(name)):
            tell(f"It is now {new_name}, with its outputs. `tfrun delete {new_name} --outputs` removes them.")
