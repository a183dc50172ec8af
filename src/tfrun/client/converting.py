"""`tfrun convert`: a TFJob, a job file or a script, as a job file or a v1 TFJob."""

from __future__ import annotations

import os
import shlex
from functools import partial
from typing import Any

from tfrun.config.backends import KUBERNETES
from tfrun.config.env_file import read_env_file
from tfrun.config.job_file import is_manifest
from tfrun.config.layers import Layer, Pairs, job_and_roles
from tfrun.config.options import flag_of
from tfrun.config.plan import Plan, make_plan, read_options, read_settings
from tfrun.config.text_files import shown
from tfrun.config.tfjob.from_plan import tfjob_of
from tfrun.config.tfjob.manifests import read_manifest, refuse_undeclared
from tfrun.config.tfjob.model import TFJOB, Object
from tfrun.config.tfjob.to_manifest import manifest_of
from tfrun.config.tfjob.to_settings import settings_of
from tfrun.config.writing import job_document
from tfrun.config.yaml_text import read_documents
from tfrun.core.cluster import TENSORBOARD, WORKER
from tfrun.core.errors import BadInput
from tfrun.core.job import RoleSpec
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.tensorflow.cluster import TENSORFLOW_ROLES
from tfrun.kube import pods
from tfrun.kube.renderer import PodRenderer


def convert(path: str, args: list[str], pairs: Pairs, to_tfjob: bool) -> tuple[list[Object], list[str]]:
    """Return the documents to print, and warnings of all that they do not carry."""
    if any(name == "file" for name, _ in pairs):
        raise BadInput("-f: convert takes its file with no flag. Leave -f out.")
    is_script = path.lower().endswith(".py")
    documents = [] if is_script else read_documents(path, may_repeat=is_manifest)
    arguments: Pairs = [("args", args)] if args else []
    if is_manifest(documents):
        return _from_manifest(shown(path), documents, [*pairs, *arguments], to_tfjob)
    named: Pairs = [("script" if is_script else "file", path), *arguments]
    given = read_settings([*pairs, *named], as_flags=True, documents=documents)
    holders = job_and_roles(given)
    env_files = list(dict.fromkeys(shown(each) for holder in holders for each in holder.get("env_files", ())))
    settings = {
        **_without_env_files(given),
        "roles": {role: _without_env_files(own) for role, own in given["roles"].items()},
    }
    plan = make_plan({**settings, "backend": KUBERNETES} if to_tfjob else settings, os.getcwd())
    if not to_tfjob:
        # A count of 0 overrides that of tfrun.yaml.
        counted = {WORKER, *plan.spec.counts, *(role for role, own in settings["roles"].items() if "count" in own)}
        kept = [role for role in TENSORFLOW_ROLES if role in counted]
        roles = {role: {**settings["roles"].get(role, {}), "count": plan.spec.counts.get(role, 0)} for role in kept}
        # TensorBoard's task cannot be named under `roles`. It has what is set for the whole job.
        for_all = settings["roles"].get(TENSORBOARD, {}) if TENSORBOARD in plan.spec.counts else {}
        return [job_document({**settings, **for_all, "roles": roles})], [*plan.warnings, *_reordered(given, settings)]
    _refuse_as_tfjob(shown(path), plan.spec.framework)
    job = tfjob_of(plan, shown(path), partial(_finish_pod, plan))
    manifest, warnings = manifest_of(job)
    warnings += [
        f"{each}: its values are left out. Put them in a Secret, and name that with --secret: "
        f"kubectl create secret generic NAME --from-env-file={shlex.quote(each)}"
        for each in env_files
    ]
    return [manifest], [*plan.warnings, *PodRenderer(plan).warnings, *job.warnings, *warnings]


def _refuse_as_tfjob(place: str, framework: str) -> None:
    if framework != TFJOB.framework:
        raise BadInput(f"{place}: this is a {FRAMEWORKS[framework].title} job, which a TFJob cannot run. Use --to job.")


def _without_env_files(holder: Layer) -> Layer:
    """The settings with their env files named in place of those files' values, which are often secrets."""
    paths = list(holder.get("env_files", ()))
    in_files = {pair for path in paths for pair in read_env_file(path).items()}
    env = {name: value for name, value in holder.get("env", {}).items() if (name, value) not in in_files}
    return {**holder, "env": env, "env_file": paths} if paths else holder


def _reordered(given: Layer, converted: Layer) -> list[str]:
    """Warn of each variable to which the converted file's env files would give another value."""

    def variables(*holders: Layer) -> dict[str, str]:
        found: dict[str, str] = {}
        for holder in holders:
            for values in (*map(read_env_file, holder.get("env_file", ())), holder.get("env", {})):
                found.update(values)
        return found

    before, after = ([variables(settings, own) for own in job_and_roles(settings)] for settings in (given, converted))
    names = {name for old, new in zip(before, after, strict=True) for name in new if old.get(name) != new[name]}
    return [f"{name} is set in several places, and another of them now wins. Keep one." for name in sorted(names)]


def _from_manifest(file: str, documents: list[Any], pairs: Pairs, to_tfjob: bool) -> tuple[list[Object], list[str]]:
    others = ["arguments" if name == "args" else flag_of(name) for name, _ in pairs if name != "param"]
    if others:
        raise BadInput(f"{', '.join(others)}: a manifest is converted as it is, with only -p. Edit the result instead.")
    parameters = read_options(pairs, as_flags=True).get("param", {})
    manifest = read_manifest(documents, file, parameters)
    refuse_undeclared(parameters, manifest.parameters)
    if unclear := [problem for job in manifest.jobs for problem in job.unclear_containers]:
        raise BadInput(*unclear)
    if not to_tfjob:
        settings, warnings = settings_of(manifest.only_job())
        return [job_document(settings)], warnings
    converted, warnings = [], []
    for job in manifest.jobs:
        _refuse_as_tfjob(job.place, job.kind.framework)
        document, lost = manifest_of(job)
        converted.append(document)
        warnings += [*job.warnings, *lost]
    return converted, list(dict.fromkeys(warnings))


def _finish_pod(plan: Plan, template: Object, role: RoleSpec) -> Object:
    renderer = PodRenderer(plan)
    if renderer.overlay:
        for key in ("command", "args"):
            pods.main_container(renderer.overlay).pop(key, None)
    pod = renderer.finished(pods.with_options(template, role.name, plan), role)
    container = pod["spec"]["containers"][0]
    for holder in (pod["metadata"], pod["spec"], container):
        for key in [key for key, value in holder.items() if value in ([], {})]:
            del holder[key]
    return pod
