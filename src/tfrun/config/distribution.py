"""Compares how a program distributes with the job's roles: the default number of workers, and what does not fit."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from tfrun.config.signs import ALL_REDUCE, FRAMEWORK_PACKAGES, READS_CLUSTER, SIGNS
from tfrun.config.sources import SETS_TF_CONFIG, Names
from tfrun.core.errors import BadInput
from tfrun.core.job import Program
from tfrun.frameworks.pytorch import PYTORCH
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.frameworks.tensorflow.cluster import CHIEF, MASTER, PS, TRAINERS

_PS_STRATEGY = {"ParameterServerStrategy", "ParameterServerStrategyV2"}
_ONE_MACHINE = {"MirroredStrategy", "OneDeviceStrategy", "CentralStorageStrategy", "TPUStrategy", "get_strategy"}
_MAKES_CLUSTER = {"ClusterSpec", "SimpleClusterResolver"}
# Too common in programs for one machine to earn a second worker, but enough to believe a user who asks for one.
_MAY_USE_PEERS = re.compile(
    r"MultiWorker|ParameterServer|TPUStrategy|[cC]luster_?(?:[rR]esolver|[sS]pec)|dtensor"
    r"|\b[eE]stimator\b|DataParallel|ModelParallel|task_index"
)
# Any other package from outside the project may be what makes the strategy.
_MAKES_NO_STRATEGY = {
    *sys.stdlib_module_names,
    *FRAMEWORK_PACKAGES,
    *("absl", "click", "cv2", "h5py", "matplotlib", "mlflow", "numpy", "pandas", "PIL", "pyarrow", "requests"),
    *("scipy", "seaborn", "sklearn", "tensorboard", "tensorflow_datasets", "tensorflow_hub", "tqdm", "wandb", "yaml"),
    *("flax", "optax", "torchvision", "hydra", "omegaconf", "regex", "six"),
}


def command_name(command: Program) -> str:
    """What messages call a command: the script that it runs, if it names one."""
    scripts = (word for word in (command.target, *command.args) if re.fullmatch(r"[\w./-]+\.(py|sh)", word))
    return next(scripts, f"the command {command.target}")


class NeedsRoles(BadInput):
    """The program can only run with roles that nobody has asked for."""


@dataclass(frozen=True)
class Distribution:
    # What messages call the program.
    program: str
    names: Names
    # Of a generation of TFJob from before TensorFlow 2, in which a master was usual.
    is_old: bool = False
    framework: str = TENSORFLOW.name
    # How many times each task starts the program.
    procs: int = 1

    @property
    def uses_peers(self) -> bool:
        signs = {*SIGNS[self.framework].uses_peers, "TFRUN_TASK"}
        return self._uses(signs) or self.names.has_launcher or self._uses_parameter_servers

    @property
    def is_in_doubt(self) -> bool:
        """Whether code that was not read may be what distributes it."""
        return not self.names.is_complete or bool(self.names.packages - _MAKES_NO_STRATEGY)

    def one_worker_notice(self) -> str:
        if not self.names.found_source:
            return (
                f"tfrun cannot read {self.program} to see whether it is distributed, so it gets one worker. "
                "To distribute it, give the number of workers: -w N."
            )
        return (
            f"{self.program} shows no sign of distribution, so it gets one worker. To distribute it, "
            f"{self._how_to}. If it shares out the work in another way, give -w N."
        )

    def refuse_default_roles(self) -> None:
        """For a job whose roles were not chosen. Raises NeedsRoles if the program has no way to use workers alone."""
        if self._needs_parameter_servers and not self._uses(_ONE_MACHINE | _MAKES_CLUSTER):
            raise NeedsRoles(
                f"{self.program} uses ParameterServerStrategy, whose workers wait for ever without a chief and a ps. "
                "Run it with --chief --ps 1. If it can do without them, give -w N."
            )

    def warnings(self, counts: Mapping[str, int], shares_work: bool) -> list[str]:
        """`shares_work` says that the job gives its tasks different commands."""
        found = [self._missing_roles(counts), self._master(counts)]
        found += [] if shares_work else [self._other_cluster(counts) or self._copies(counts)]
        return [warning for warning in found if warning]

    def _missing_roles(self, counts: Mapping[str, int]) -> str | None:
        missing = {} if {CHIEF, MASTER} & set(counts) else {CHIEF: "--chief"}
        missing.update({} if PS in counts else {PS: "--ps 1"})
        # A program that offers several strategies is meant to use this one only if the job has a ps.
        if missing and (self._needs_parameter_servers or (self._uses_parameter_servers and PS in counts)):
            return (
                f"{self.program} uses ParameterServerStrategy, and the job has no {' and no '.join(missing)}, so it "
                f"may wait for ever. Add {' '.join(missing.values())}."
            )
        return None

    def _master(self, counts: Mapping[str, int]) -> str | None:
        if MASTER not in counts or self.framework != TENSORFLOW.name:
            return None
        if self._uses(ALL_REDUCE):
            return (
                f"{self.program} uses MultiWorkerMirroredStrategy, which refuses the role master. "
                "Add --chief, which makes the master a chief."
            )
        if self._uses_parameter_servers or not (self.names.found_source or self.is_old):
            return (
                "TensorFlow 2's distribution strategies refuse the role master. If the job uses one, add --chief, "
                "which makes the master a chief."
            )
        return None

    def _other_cluster(self, counts: Mapping[str, int]) -> str | None:
        """Several tasks whose program looks for its peers where tfrun does not put them."""
        if sum(counts.get(role, 0) for role in TRAINERS) < 2 or not self.names.found_source:
            return None
        if self._uses({SETS_TF_CONFIG}) and not self._uses({"WORKER_NUMBER", "TFRUN_TASK"}):
            return f"{self.program} sets TF_CONFIG itself, over the job's. Remove that line, or use -w 1."
        if self.uses_peers:
            return None
        if {"worker_hosts", "job_name"} <= self.names.used:
            return f"{self.program} reads --worker_hosts, so each task may train alone. Add --cluster-flags."
        if "horovod" in self.names.packages and "tf_yarn" not in self.names.used:
            return (
                f"{self.program} uses Horovod, whose ranks tfrun does not start, so each task would train alone. "
                "Use -w 1, with horovodrun in the command."
            )
        return None

    def _copies(self, counts: Mapping[str, int]) -> str | None:
        """Several tasks that would each train alone. In doubt it says nothing."""
        count, names = sum(counts.get(role, 0) for role in TRAINERS) * self.procs, self.names
        if count < 2 or self.is_in_doubt or not FRAMEWORK_PACKAGES & names.packages:
            return None
        # PyTorch's own DataParallel keeps to one process.
        used = names.used - ({"DataParallel", "nn.DataParallel"} if self.framework == PYTORCH.name else set())
        if self.uses_peers or any(map(_MAY_USE_PEERS.search, used)):
            return None
        copies, one = ("tasks", "-w 1") if self.procs == 1 else ("processes", "-w 1 with no --procs")
        return (
            f"{self.program} shows no sign of distribution, so each of the {count} {copies} would train a whole model "
            f"alone. Use {one}, or {self._how_to}."
        )

    @property
    def _how_to(self) -> str:
        if self.framework == PYTORCH.name and self.names.uses_lightning:
            return 'give Lightning strategy="ddp"'
        return SIGNS[self.framework].how_to

    @property
    def _uses_parameter_servers(self) -> bool:
        # TensorFlow's tutorial starts a whole cluster inside one process.
        is_self_contained = self._uses(_MAKES_CLUSTER) and not self._uses(READS_CLUSTER)
        return self._uses(_PS_STRATEGY) and not is_self_contained

    @property
    def _needs_parameter_servers(self) -> bool:
        return self._uses_parameter_servers and not self._uses(ALL_REDUCE)

    def _uses(self, names: set[str]) -> bool:
        return not names.isdisjoint(self.names.used)
