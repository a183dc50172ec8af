"""A job's `job.json`: all that its supervisor, its agents and later verbs need to know of its submission.

A backend that needs more adds keys in a subclass. These are TypedDicts, so reading one needs no slow import.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Mapping, TypedDict

from tfrun.runtime.record.documents import parse_document

if TYPE_CHECKING:
    from tfrun.runtime.holding import Access, Terms

JOB_FORMAT = 2

# Earlier releases wrote none of these.
_ADDED_KEYS = {"hold": None, "held": None, "notify": None}


class Submitted(TypedDict):
    """What `rerun` starts from: the merged settings, the caller's folder, and the folder that the code came from."""

    settings: dict[str, Any]
    cwd: str
    root: str


class Input(TypedDict, total=False):
    """An `--input`: a `url` to copy, or else a `path` to link to, from the task's work folder."""

    url: str
    path: str
    # What to call it if it is missing.
    shown: str


class Changes(TypedDict, total=False):
    """The part of a held job's code that is not in its archive, which may be that of an earlier job."""

    # As a tar.gz in base64.
    archive: str
    # Only in older records: files of the archive that are not part of the code.
    outdated: list[str]


class _HeldWorkspace(TypedDict, total=False):
    changes: Changes
    # Equal for jobs that would install the same packages. Without it they are installed anew.
    packages_id: str


class Workspace(_HeldWorkspace):
    """What an agent lays out for a task that does not run in the user's own folder."""

    code_sha256: str
    # In the code: where the task starts, and what goes on its PYTHONPATH.
    workdir: str
    import_paths: list[str]
    # Whether the task starts in its image's working folder instead.
    in_image_folder: bool
    pip_arguments: list[str]
    inputs: dict[str, Input]


class JobDocument(TypedDict):
    format: int
    backend: str
    # Tells this job from an earlier one of the same name.
    run_id: str
    # What every connection to the supervisor must prove that it knows.
    secret: str
    # With its key, as `encryption.Credentials` has it. None on this machine, where only root sees the traffic.
    certificate: str | None
    created_at: float
    # A core.job.JobSpec.
    spec: dict[str, Any]
    # An agent kills its task after this long without its supervisor.
    cut_off_s: float
    # Whether a user can attach to a breakpoint.
    attachable: bool
    # The job's folder in its `--store`, and where the outputs are as `status` says it.
    store: str | None
    outputs: str
    # The path of the outputs, if all tasks see them in one folder. Otherwise agents copy them to and from a store.
    shared_outputs: str | None
    submitted: Submitted
    workspace: Workspace | None
    hold: Terms | None
    held: Access | None
    # A secret.
    notify: str | None


def read_job(path: str) -> Any:
    """Returns the backend's own kind of JobDocument. Raises OSError or UnreadableRecord."""
    with open(path, "rb") as file:
        return upgraded(parse_document(file.read(), path, JOB_FORMAT))


def upgraded(document: dict[str, Any]) -> Any:
    """In the newest format. Format 1 had a shape for each backend, and only what the verbs read is carried over."""
    if "spec" not in document:
        return document
    document = {**_ADDED_KEYS, **document}
    if document["format"] == JOB_FORMAT:
        return document
    if "local" in document:
        own = {**document["local"], "store": document["local"]["store_dir"]}
        own["submitted"] = {"settings": document["settings"], "cwd": document["cwd"], "root": document["project"]}
    elif "application_id" in document:
        own = {"backend": "yarn", "run_id": document["application_id"], "outputs": document["outputs_shown"]}
        own["store"] = os.path.dirname(document["mounted_outputs"] or "") or document["store"]
    else:
        own = {"backend": "kubernetes", "store": document["store"] and document["store"]["url"]}
    workspace = {"inputs": document["inputs"]} if "inputs" in document else None
    own.update(format=JOB_FORMAT, spec=upgraded_spec(document["spec"]), workspace=workspace, certificate=None)
    return {**document, **own}


def upgraded_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 knew only TensorFlow, and its policies did not say what that framework's roles do."""
    roles = {"trainers": ["chief", "master", "worker"], "followers": ["evaluator"], "expendable": ["worker"]}
    return {**spec, "policy": {**roles, **spec["policy"]}}
