"""The Python that the nodes are to run, and the archives that are packed for them."""

from __future__ import annotations

from dataclasses import dataclass

PYTHON = "bin/python"
PY4J_JAR = "share/py4j/py4j.jar"


@dataclass(frozen=True)
class Target:
    """Which Python the nodes run: `ship_python`, or their own `node_python`, or else a copy of the local `python`."""

    python: str | None = None
    ship_python: str | None = None
    node_python: str | None = None
    machine: str | None = None


@dataclass(frozen=True)
class Packed:
    """A tar.gz in the cache. Two of one name hold the same files, though their bytecode and size may differ."""

    name: str
    path: str
    size: int


@dataclass(frozen=True)
class Environment:
    """`editable` is apart so that an edit packs little. Its folder belongs at the end of the task's PYTHONPATH."""

    archive: Packed
    packages: dict[str, str]
    notes: tuple[str, ...]
    editable: Packed | None = None
