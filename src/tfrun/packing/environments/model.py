"""What is asked for, and what comes of it."""

from __future__ import annotations

from dataclasses import dataclass

from tfrun.packing.environments import hdfs

PYTHON = "bin/python"
PY4J_JAR = "share/py4j/py4j.jar"


@dataclass(frozen=True)
class Target:
    """Which Python the nodes run: `ship_python`, or their own `node_python`, or else a copy of the local `python`."""

    python: str | None = None
    ship_python: str | None = None
    node_python: str | None = None
    node_version: str | None = None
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
    editable: Packed | None
    python_version: str
    packages: dict[str, str]
    notes: tuple[str, ...]
    reused: bool

    @property
    def tensorflow(self) -> str | None:
        return hdfs.tensorflow_version(self.packages)

    def why_no_hdfs(self) -> str | None:
        """Why its TensorFlow cannot read hdfs://, and what to do. None if it can."""
        return hdfs.obstacle(self.packages)
