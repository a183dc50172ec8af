"""A job as every backend runs it: plain, checked data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Mapping

from tfrun.core.cluster import task_name
from tfrun.core.policy import Policy
from tfrun.core.serialization import each, from_plain

SCRIPT, MODULE, COMMAND, PAYLOAD = "script", "module", "command", "payload"
# The framework of a record that names none.
FIRST_FRAMEWORK = "tensorflow"


@dataclass(frozen=True)
class Program:
    """What a task runs. A payload is one of tfrun's own programs, named by its module."""

    kind: str
    target: str
    args: tuple[str, ...] = ()

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Program:
        return from_plain(cls, data, args=tuple)


@dataclass(frozen=True)
class RoleSpec:
    name: str
    count: int
    program: Program
    cpus: float | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    # The processes of each task, and whether the program starts them itself, as torchrun does.
    procs: int = 1
    own_launcher: bool = False

    def threads(self, cores: float) -> int:
        """For each process of a task that has this many cores."""
        return max(math.ceil(cores) // self.procs, 1)

    @property
    def tasks(self) -> list[str]:
        return [task_name(self.name, index) for index in range(self.count)]

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> RoleSpec:
        return from_plain(cls, data, program=Program.from_plain)


@dataclass(frozen=True)
class Trial:
    """A job's place in a sweep."""

    sweep: str
    params: dict[str, str]
    # As `--best` was given, or empty.
    best: str
    # The trials of a lane run one at a time. `after` are those before this one.
    lane: str
    after: tuple[str, ...] = ()

    @property
    def lane_number(self) -> int:
        """The end of the lane's name, whose start sets it apart from other sweeps' lanes."""
        return int(self.lane.rpartition("-")[2])

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Trial:
        return from_plain(cls, data, after=tuple)


@dataclass(frozen=True)
class JobSpec:
    name: str
    roles: tuple[RoleSpec, ...]
    policy: Policy
    # A key of `tfrun.frameworks.FRAMEWORKS`.
    framework: str = FIRST_FRAMEWORK
    cluster_flags: bool = False
    # How agents write their tasks' output to the platform's own logs: "text" or "json".
    log_format: str = "text"
    # Whether a task may be forked from a process that has imported the framework.
    warm: bool = True
    # What the framework imports only when it is first used, and that process may import too.
    import_ahead: tuple[str, ...] = ()
    # Whether Keras 3 is patched to train under MultiWorkerMirroredStrategy.
    keras_patch: bool = True
    # Whether TF_CONFIG's `cluster` lists the evaluator. None: unless the job has a ps.
    evaluator_in_cluster: bool | None = None
    # Kept with the job for its status: the command as typed, with secrets masked; what the user was warned of;
    # and the job, folder or URL of `--resume`.
    command: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    resumed_from: str | None = None
    # For `status` to filter by.
    project: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    trial: Trial | None = None

    @cached_property
    def counts(self) -> dict[str, int]:
        return {role.name: role.count for role in self.roles}

    @cached_property
    def tasks(self) -> dict[str, RoleSpec]:
        """Every task's name, in order, with its role."""
        return {task: role for role in self.roles for task in role.tasks}

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> JobSpec:
        roles = each(RoleSpec.from_plain)
        tuples = dict.fromkeys(("import_ahead", "command", "warnings"), tuple)
        return from_plain(cls, data, roles=roles, policy=Policy.from_plain, trial=Trial.from_plain, **tuples)
