"""Having the login node pull a job's image and install its packages, once for all jobs that ask for the same."""

from __future__ import annotations

import hashlib
import json
import os

from tfrun.backends.base import Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.pip_files import PipFiles
from tfrun.backends.remote import drafting
from tfrun.backends.remote.backend import RemoteBackend
from tfrun.backends.remote.host import layout
from tfrun.backends.shipping import workdir_of
from tfrun.backends.slurm import batch, commands
from tfrun.backends.slurm.host.layout import IMAGE_LINK
from tfrun.backends.slurm.host.preparing import ORDER_FILE, PIP_FILES_LINK
from tfrun.config.commands import without_url_passwords
from tfrun.core.errors import BadInput, missing_extra
from tfrun.packing.archives import pack
from tfrun.packing.progress import activity


def send_and_prepare(backend: RemoteBackend, request: Request, python: str | None, tell: Tell) -> None:
    plan, draft, options = request.plan, request.details, request.plan.options
    pip: list[str] = []
    if options.image:
        draft.cached[IMAGE_LINK] = _folder(_name("image", options.image), {})
    if plan.pip_arguments:
        try:
            from tfrun.packing.environments.requirements import sources

            asked = sources(options.pip or (), options.requirements or ())
        except ModuleNotFoundError as error:
            raise missing_extra("--pip on Slurm", error.name, "slurm") from error
        name = _name("packages", asked, options.pip_index, options.image, workdir_of(plan))
        needed = PipFiles(plan, f"{backend.root}/{layout.CACHE_DIR}/{name}", beside_project=False)
        pip = needed.arguments()
        draft.cached[PIP_FILES_LINK] = _folder(name, needed.files)
    backend.send(request, tell)
    if not (options.image or pip):
        return
    env, store = plan.spec.roles[0].env, os.path.dirname(draft.job["store_dir"] or "")
    order = {
        "image": options.image,
        "mounts": [backend.root, *filter(None, [store]), *(options.input or {}).values()],
        "gpus": any(role.gpus for role in plan.spec.roles),
        "python": python,
        "pip": pip,
        "pip_variables": {key: env[key] for key in env if key.startswith("PIP_") or key.lower().endswith("_proxy")},
        "workdir": workdir_of(plan),
    }
    run_dir = backend.run_dir_on(backend.link, draft.job["run_id"])
    with store_errors():
        if store:
            backend.link.call("run", ["mkdir", "-p", "--", store], "/", False, {})
        backend.link.store(run_dir).write(ORDER_FILE, json.dumps(order).encode())
        backend.link.store(run_dir).write(layout.START_SCRIPT, drafting.start_script().encode())
    with activity(f"Getting the {'packages' if pip else 'image'} ready on {backend.link.title}"):
        script = batch.starting(plan, "slurm.host.preparing")
        code, _, errors = commands.run(backend.link, ["bash", "-c", script], run_dir)
    if code:
        *lines, last = without_url_passwords(errors).strip().splitlines() or [f"it exited with code {code}"]
        raise BadInput("\n  ".join([last.removeprefix("tfrun: "), *filter(None, lines[-8:])]))


def _name(kind: str, *sources: object) -> str:
    return f"{kind}-{hashlib.sha256(repr(sources).encode()).hexdigest()[:32]}"


def _folder(name: str, files: dict[str, str | bytes]) -> drafting.Cached:
    return drafting.Cached(name, "pip's files", lambda: drafting.opened(pack({"lock": b"", **files}, "Packing")))
