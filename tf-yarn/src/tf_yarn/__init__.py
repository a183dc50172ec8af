"""The API of tf-yarn, on tfrun. It travels to the tasks, so importing it needs only Python 3.8 and tfrun.payload."""

from __future__ import annotations

from typing import Any

from tf_yarn import topologies
from tfrun.payload.experiments.call import refuse_in_a_task
from tfrun.payload.experiments.names import Experiment, KerasExperiment, Metrics, RunFailed, get_safe_experiment_fn
from tfrun.payload.experiments.specs import NodeLabel, TaskSpec, ps_strategy_topology, single_server_topology

TaskFlavor = NodeLabel

__all__ = [
    "Experiment",
    "KerasExperiment",
    "Metrics",
    "NodeLabel",
    "RunFailed",
    "TaskFlavor",
    "TaskSpec",
    "get_safe_experiment_fn",
    "ps_strategy_topology",
    "run_on_yarn",
    "single_server_topology",
    "topologies",
]


def run_on_yarn(*args: Any, **options: Any) -> Metrics | None:
    """Run an experiment and block until it has ended. Raises RunFailed.

    Takes `experiment_fn, task_specs` as the first releases did, and then returns None, or
    `pyenv_zip_path, experiment_fn, task_specs` as 0.2.2 to 0.6.3 did.
    """
    refuse_in_a_task()
    from tfrun.compat.tf_yarn import shapes

    return shapes.run_older(*args, **options)
