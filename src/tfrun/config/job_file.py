"""Job files, and the project's tfrun.yaml, which is a job file that may also hold profiles."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrun.config.layers import Layer, Pairs, Source, read_layer
from tfrun.config.text_files import STDIN, shown
from tfrun.config.values import did_you_mean
from tfrun.config.yaml_text import Map, is_null, read_documents
from tfrun.core.errors import BadInput

PROJECT_FILE = "tfrun.yaml"
FILE_VERSION = 1


@dataclass(frozen=True)
class JobFile:
    path: str
    layer: Layer
    profiles: dict[str, Pairs] = field(default_factory=dict)

    def profile(self, name: str) -> Layer:
        """Read only when asked for, since it may name env files that only its users have."""
        if name not in self.profiles:
            known = f"It has {', '.join(self.profiles)}." if self.profiles else "Add one under `profiles:`."
            raise BadInput(
                f"{shown(self.path)}: no profile is named {name!r}. {did_you_mean(name, self.profiles, known)}"
            )
        source = _source(self.path)
        layer = read_layer(self.profiles[name], source)
        source.raise_problems()
        return layer


def find_project_file(start: str, name: str = PROJECT_FILE) -> str | None:
    folder = start
    while True:
        path = os.path.join(folder, name)
        if os.path.isfile(path) and not _is_untrusted(path):
            return path
        if os.path.dirname(folder) == folder:
            return None
        folder = os.path.dirname(folder)


def misnamed_project_file(project: str, named_file: str | None) -> list[str]:
    """Warn of a tfrun.yml. It is not read unasked, since it may be a job file that is meant for `-f`."""
    path = None if named_file or find_project_file(project) else find_project_file(project, "tfrun.yml")
    return [f"{shown(path)} is not read. For the project's settings, rename it to {PROJECT_FILE}."] if path else []


def _is_untrusted(path: str) -> bool:
    """Another user's file in a folder such as /tmp must not decide what our jobs run."""
    return bool(os.stat(os.path.dirname(path)).st_mode & stat.S_IWOTH) and os.stat(path).st_uid != os.getuid()


def is_manifest(documents: list[Any]) -> bool:
    objects = [each for document in documents for each in (document if isinstance(document, list) else [document])]
    keys = {key.lower().replace("_", "") for each in objects if isinstance(each, Map) for key in each}
    return bool(keys & {"apiversion", "kind"})


def read_named_file(path: str, parameters: Mapping[str, str], documents: list[Any] | None = None) -> JobFile:
    """What `-f` names: a job file, or a manifest with one TFJob. Stdin can be read only once, hence `documents`."""
    documents = read_documents(path, may_repeat=is_manifest) if documents is None else documents
    if not is_manifest(documents):
        refuse_parameters(parameters)
        return read_job_file(path, documents)
    from tfrun.config.tfjob.manifests import read_manifest, refuse_undeclared
    from tfrun.config.tfjob.settings import as_layer

    manifest = read_manifest(documents, shown(path), parameters)
    refuse_undeclared(parameters, manifest.parameters)
    return JobFile(path, as_layer(manifest.only_job()))


def refuse_parameters(parameters: Mapping[str, str]) -> None:
    if parameters:
        raise BadInput("-p: it fills in an OpenShift Template, and none is given. For a task's variable, use -e.")


def read_job_file(path: str, documents: list[Any] | None = None) -> JobFile:
    documents = read_documents(path) if documents is None else documents
    if not documents and os.path.basename(path) != PROJECT_FILE:
        raise BadInput(f"{shown(path)}: it is empty. A job file needs at least `script: train.py`.")
    if len(documents) > 1:
        raise BadInput(f"{shown(path)}:{documents[1].line}: a second document starts here. Keep one job a file.")
    document = documents[0] if documents else Map()
    if not isinstance(document, Map):
        raise BadInput(f"{shown(path)}:{document.line}: expected `key: value` lines, such as `script: train.py`.")
    if "apiVersion" in document:
        raise BadInput(f"{shown(path)}: this is a Kubernetes manifest. Give it another name, and run it with -f.")
    source = _source(path)
    pairs, profiles = [], {}
    for key, value in document.items():
        if key == "version":
            if value != str(FILE_VERSION):
                source.complain(key, f"this tfrun reads version {FILE_VERSION}. Write that, or upgrade tfrun.")
        elif key == "profiles":
            profiles = _read_profiles(key, value, source)
        elif key != "$schema" and not key.startswith("x-"):
            pairs.append((key, value))
    layer = read_layer(pairs, source)
    source.raise_problems()
    return JobFile(path, layer, profiles)


def _read_profiles(key: str, profiles: Any, source: Source) -> dict[str, Pairs]:
    if is_null(profiles):
        return {}
    if not isinstance(profiles, Map):
        source.complain(key, "expected a mapping of names to settings, such as `big: {workers: 8}`.")
        return {}
    for name, settings in profiles.items():
        if not isinstance(settings, Map) and not is_null(settings):
            source.complain(name, "a profile is a mapping of settings, such as `workers: 8`.")
    return {str(name): list(own.items()) if isinstance(own, Map) else [] for name, own in profiles.items()}


def _source(path: str) -> Source:
    return Source(os.getcwd() if path == STDIN else os.path.dirname(path), shown(path))
