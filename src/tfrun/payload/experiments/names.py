"""The other values that a tf-yarn program makes, gets back or asks for. None of them needs TensorFlow to import."""

from __future__ import annotations

import functools
import importlib
import os
from datetime import timedelta
from typing import Any, Callable, NamedTuple

from tfrun.core.cluster import WORKER
from tfrun.frameworks.tensorflow.cluster import CHIEF, EVALUATOR


class Experiment(NamedTuple):
    estimator: Any
    train_spec: Any
    eval_spec: Any

    @property
    def config(self) -> Any:
        return self.estimator.config


class KerasExperiment(NamedTuple):
    model: Any
    model_dir: str
    train_params: dict[str, Any]
    input_data_fn: Callable[[], Any] | None
    target_data_fn: Callable[[], Any] | None
    validation_data_fn: Callable[[], Any] | None


class ContainerKey(NamedTuple):
    type: str
    id: int

    def to_kv_str(self) -> str:
        return f"{self.type}:{self.id}"

    @staticmethod
    def from_kv_str(kv_str: str) -> ContainerKey:
        kind, _, index = kv_str.partition(":")
        return ContainerKey(kind, int(index))


class Metrics(NamedTuple):
    """A duration is None where a task did not report."""

    total_training_duration: timedelta | None
    total_eval_duration: timedelta | None
    container_duration: dict[ContainerKey, timedelta | None]
    train_eval_time_per_node: dict[ContainerKey, timedelta | None]


class RunFailed(Exception):
    """The job failed or was killed. `status` is its tfrun.JobStatus, unless the job was deleted."""

    status: Any = None


def get_safe_experiment_fn(full_fn_name: str, *args: Any) -> Callable[[], Any]:
    """A function that imports `package.module.function` only in the task, and calls it with `args`."""
    module, _, name = full_fn_name.rpartition(".")
    if not module or not name:
        raise ValueError(f"{full_fn_name!r} does not name a function. Write it like 'package.module.function'.")
    return functools.partial(_import_and_call, module, name, *args)


def _import_and_call(module: str, name: str, *args: Any) -> Any:
    return getattr(importlib.import_module(module), name)(*args)


def n_try() -> int:
    return int(os.environ.get("TF_YARN_N_TRY", "0"))


def get_task() -> str:
    """Such as `worker:3`. Empty outside a task."""
    return os.environ.get("SKEIN_CONTAINER_ID", "").replace("_", ":", 1)


def get_task_key() -> ContainerKey | None:
    return ContainerKey.from_kv_str(get_task()) if get_task() else None


def get_task_description() -> tuple[str, int]:
    return ContainerKey.from_kv_str(get_task())


def get_task_type(task: str) -> str:
    return task.partition(":")[0]


def is_chief(task_type: str | None = None) -> bool:
    return (task_type or get_task_type(get_task())) == CHIEF


def is_worker(task_type: str | None = None) -> bool:
    return (task_type or get_task_type(get_task())) == WORKER


def is_evaluator(task_type: str | None = None) -> bool:
    return (task_type or get_task_type(get_task())) == EVALUATOR
