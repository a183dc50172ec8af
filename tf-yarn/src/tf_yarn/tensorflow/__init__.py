"""The API of tf-yarn 0.6.4 to 0.7.0."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfrun.payload.experiments.call import refuse_in_a_task
from tfrun.payload.experiments.names import Experiment, KerasExperiment, Metrics, RunFailed, get_safe_experiment_fn
from tfrun.payload.experiments.specs import NodeLabel, TaskSpec, ps_strategy_topology, single_server_topology

__all__ = [
    "Experiment",
    "KerasExperiment",
    "Metrics",
    "NodeLabel",
    "RunFailed",
    "TaskSpec",
    "get_safe_experiment_fn",
    "ps_strategy_topology",
    "run_on_yarn",
    "single_server_topology",
]


def run_on_yarn(
    experiment_fn: Callable[[], Any], task_specs: Mapping[str, TaskSpec] | None = None, **options: Any
) -> Metrics:
    """Run an experiment and block until it has ended. Takes the options of tf-yarn 0.7.0, and raises RunFailed."""
    refuse_in_a_task()
    from tfrun.compat.tf_yarn import shapes

    return shapes.run_last(experiment_fn, task_specs, **options)
