"""Python environments as archives that run wherever they are unpacked, on a Linux that may have no Python.

Every call blocks, shows its progress on a terminal, and raises BadInput. `cache` is a folder kept for this alone.
"""

from __future__ import annotations

import dataclasses
import glob
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Sequence

from tfrun.core.errors import BadInput
from tfrun.packing.environments import editables, installed, interpreters, unpack
from tfrun.packing.environments.cache import cached
from tfrun.packing.environments.drafts import Builder
from tfrun.packing.environments.local import LocalPython, describe
from tfrun.packing.environments.model import PY4J_JAR, PYTHON, Environment, Packed, Target
from tfrun.packing.environments.requirements import sources as requirement_sources
from tfrun.packing.environments.tree import Tree, file_at, under, walk

__all__ = ["PY4J_JAR", "PYTHON", "Environment", "Packed", "Target", "agent_environment", "check", "task_environment"]

_LOCAL = Target()
_LABEL = "Packing the environment"


def check(
    target: Target = _LOCAL, *, pip: Sequence[str] = (), requirements: Sequence[str] = (), archive: str | None = None
) -> str:
    """Say what `task_environment` would ship, or raise what can be told without packing."""
    return _check(target, describe(target.python), pip, requirements, archive)


def task_environment(
    cache: str,
    target: Target = _LOCAL,
    *,
    pip: Sequence[str] = (),
    requirements: Sequence[str] = (),
    archive: str | None = None,
    hdfs: bool = False,
) -> Environment:
    """A ready `archive`, or only the packages of `pip` and `requirements`, or else the environment of `target.python`.

    `hdfs` adds tensorflow-io where that lets the environment's TensorFlow read hdfs://.
    """
    local = describe(target.python)
    _check(target, local, pip, requirements, archive)
    sources = [*_python_sources(target, local), hdfs]

    def builder(work: str) -> Builder:
        return Builder(target, local, work, hdfs)

    if archive:
        sources += ["ready", file_at(os.path.abspath(archive))]
        return cached(cache, sources, _LABEL, lambda work: builder(work).ready(archive))
    if pip or requirements:
        sources += ["built", *requirement_sources(pip, requirements)]
        return cached(cache, sources, _LABEL, lambda work: builder(work).built(pip, requirements))
    editable, site = editables.pack(cache, local), installed.merge(local.sites)
    conda = interpreters.prefix_tree(local.prefix) if local.is_conda else {}
    whole = cached(cache, [*sources, site, conda], _LABEL, lambda work: builder(work).current(site, conda))
    return dataclasses.replace(whole, editable=editable)


def agent_environment(cache: str, target: Target = _LOCAL) -> Environment:
    """An interpreter with its standard library, Py4J and Py4J's jar: enough for tfrun's own processes."""
    local = describe(target.python)
    interpreters.check_target(target, local)
    site, top = _py4j()
    sources = ["agent", *_python_sources(target, local), site, top]
    return cached(cache, sources, "Packing Python", lambda work: Builder(target, local, work).for_agents(site, top))


def _check(target: Target, local: LocalPython, pip: Sequence[str], files: Sequence[str], archive: str | None) -> str:
    if archive:
        if pip or files:
            raise BadInput(
                f"{archive} is a ready environment, so --pip and -r cannot add to it. Give one or the other."
            )
        unpack.check(archive)
        if target.ship_python or target.node_python:
            interpreters.check_target(target, local)
        return f"the environment in {archive}"
    python = interpreters.check_target(target, local)
    if pip or files:
        requirement_sources(pip, files)
        return f"the packages of {' and '.join(['--pip'] * bool(pip) + list(files))}, on {python}"
    if local.system != "linux":
        raise BadInput(
            f"the packages in {local.prefix} are built for {local.system}, and the nodes run Linux. "
            "Name them with --pip or -r, and tfrun fetches their Linux builds."
        )
    if local.is_conda and (target.ship_python or target.node_python):
        raise BadInput(
            f"the conda environment in {local.prefix} runs only on its own Python. "
            "Leave out --ship-python and --node-python, or name the packages with --pip or -r."
        )
    return f"the environment in {local.prefix}, on {python}"


def _python_sources(target: Target, local: LocalPython) -> list[object]:
    nodes = (target.node_python, target.machine)
    return [nodes, local.version, local.system, local.machine, interpreters.source_of(target, local)]


def _py4j() -> tuple[Tree, Tree]:
    """The package, and its jar, which installers put outside it."""
    spec = importlib.util.find_spec("py4j")
    if spec is None or spec.origin is None:
        raise BadInput("Py4J is not installed. Install tfrun with its `yarn` extra.")
    package = os.path.dirname(spec.origin)
    distribution = importlib.metadata.distribution("py4j")
    jars = [str(file.locate()) for file in distribution.files or () if file.suffix == ".jar"]
    for prefix in (sys.prefix, os.path.dirname(package)):
        jars += glob.glob(f"{glob.escape(prefix)}/share/py4j/py4j{distribution.version}.jar")
    jar = next(filter(os.path.isfile, jars), None)
    if jar is None:
        raise BadInput(f"the Py4J in {package} has lost its jar. Install py4j again.")
    return under("py4j", walk(package, "tests".__eq__)), {PY4J_JAR: file_at(os.path.realpath(jar))}
