"""Finding the backend of a plan, or of a job by its name. A backend is imported only when it is needed."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import Backend, Tell
from tfrun.config.backends import BACKENDS, KUBERNETES, LOCAL, SLURM, SSH
from tfrun.config.job_file import find_project_file
from tfrun.core.errors import BackendError, BadInput, NoSuchJob
from tfrun.core.status import JobStatus, Listed
from tfrun.runtime.debug import suppress

# Where to look for jobs: any of `backend`, `namespace`, `context`, `login` and `hosts`.
Where = Mapping[str, Any]
_IMPLIED = {"login": SLURM, "hosts": SSH}


def backend_type(name: str) -> type[Backend]:
    if name not in BACKENDS:
        raise BadInput(f"this tfrun has no {name} backend. Use --backend {' or '.join(BACKENDS)}.")
    module, _, type_name = BACKENDS[name].implementation.partition(":")
    found: type[Backend] = getattr(importlib.import_module(module), type_name)
    return found


def open_backend(name: str, where: Where) -> Backend:
    return backend_type(name)(where)


def local_backend() -> Backend:
    return open_backend(LOCAL, {})


def backend_of(job: str, named: Where | None = None) -> Backend:
    """Where the user says, or else where this machine remembers, or else the cluster that they would submit to."""
    named, known = _given(named), home.readable_document(job)
    if not known and home.holds_local_job(job) and named.get("backend", LOCAL) == LOCAL:
        return local_backend()
    if known and named.get("backend", known["backend"]) == known["backend"]:
        backend = open_backend(known["backend"], {**known["where"], **named})
        if known["backend"] == LOCAL or not home.has_brought_outputs(job):
            return backend
        # If the cluster has removed the job by now, looking for it turns what was brought home into a local job.
        try:
            backend.open(job)
            return backend
        except NoSuchJob:
            pass
        except BackendError:
            # The job has ended, and its outputs must not depend on a cluster that may be gone for good.
            home.forget(job, {**known["where"], **{key: named[key] for key in named if key in known["where"]}})
            if not home.holds_local_job(job):
                raise
        if home.holds_local_job(job):
            return local_backend()
    usual = {**_usual_place(), **named}
    if usual.get("backend", LOCAL) != LOCAL:
        backend = open_backend(usual["backend"], usual)
        backend.open(job)
        return backend
    if "backend" not in named and _has_kubernetes_login():
        with suppress(BackendError):
            backend = open_backend(KUBERNETES, usual)
            backend.open(job)
            return backend
    raise home.no_such_job(job)


def backend_at(named: Where) -> Backend:
    """The backend of a place that the user has named."""
    where = {**_usual_place(), **_given(named)}
    return open_backend(where["backend"], where)


def all_jobs(named: Where | None, warn: Tell) -> list[JobStatus]:
    """Newest first: those where the user says, or else those here and on every cluster that is known."""
    given = _given(named)
    if not given:
        found = [*local_backend().jobs(), *_cluster_jobs(warn)]
    elif len(given) == 1 and given["backend"] in _IMPLIED.values() and _remembers(given["backend"]):
        found = _cluster_jobs(warn, only=given["backend"])
    else:
        found = backend_at(named or {}).jobs()
    return sorted(found, key=lambda job: -job.created_at)


def all_listed(named: Where | None, warn: Tell) -> list[Listed]:
    """The jobs of `all_jobs`, with only the fields that a listing shows."""
    if _given(named):
        return [job.listed() for job in all_jobs(named, warn)]
    found = [*local_backend().listed(), *(job.listed() for job in _cluster_jobs(warn))]
    return sorted(found, key=lambda job: -job.created_at)


def current_project() -> str:
    project_file = find_project_file(os.getcwd())
    return os.path.dirname(project_file) if project_file else os.getcwd()


def latest_job() -> str:
    """The name of the newest job of the project that the current folder belongs to."""
    project = current_project()
    own = [job for job in home.job_documents() if project in (job["project"], job.get("started_in"))]
    if not own:
        raise NoSuchJob(f"no job has been run from {project}. Name one; `tfrun status` lists them.")
    return str(max(own, key=lambda job: job["created_at"])["name"])


def _remembers(backend: str) -> bool:
    return any(job["backend"] == backend for job in home.cluster_documents())


def _cluster_jobs(warn: Tell, only: str | None = None) -> list[JobStatus]:
    # Each place, and whether the user would miss its jobs. A kubeconfig that is merely there may be long dead.
    places = {repr(job["where"]): (job["backend"], job["where"], True) for job in home.cluster_documents()}
    usual = _usual_place()
    if _has_kubernetes_login():
        places[KUBERNETES] = (KUBERNETES, usual, False)
    if usual.get("backend", LOCAL) != LOCAL:
        places[usual["backend"]] = (usual["backend"], usual, True)
    found: dict[tuple[str, float], JobStatus] = {}
    for backend, where, is_expected in places.values():
        if only not in (None, backend):
            continue
        try:
            found.update({(job.name, job.created_at): job for job in open_backend(backend, where).jobs()})
        except BadInput:
            pass  # The settings name a backend, and no place on it.
        except BackendError as error:
            if is_expected:
                warn(f"jobs on {BACKENDS[backend].title} may be missing from this list: {error}{_way_to_forget(where)}")
    return list(found.values())


def _way_to_forget(where: Where) -> str:
    names = " ".join(job["name"] for job in home.cluster_documents() if job["where"] == where)
    return names and f"\nIf that place is gone for good, run: tfrun delete --forget {names}"


def _given(named: Where | None) -> dict[str, Any]:
    from tfrun.config.plan import read_options

    pairs = [(key, value) for key, value in (named or {}).items() if value is not None]
    layer = read_options(pairs, as_flags=True)
    implied = next((backend for key, backend in _IMPLIED.items() if key in layer), KUBERNETES)
    return {"backend": implied, **{key: layer[key] for key, _ in pairs}} if pairs else {}


def _usual_place() -> dict[str, Any]:
    """What TFRUN_BACKEND and tfrun.yaml say. A fault in them must not keep anyone from their jobs."""
    from tfrun.config.plan import read_settings

    try:
        settings = read_settings([], as_flags=True)
    except BadInput:
        return {}
    return {key: settings[key] for key in ("backend", "namespace", "context", *_IMPLIED, "setup") if key in settings}


def _has_kubernetes_login() -> bool:
    from tfrun.kube.login import in_pod, kubeconfig_paths

    return bool(kubeconfig_paths() or in_pod()) and importlib.util.find_spec("kubernetes") is not None
