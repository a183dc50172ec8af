"""A task's own role, where tf-yarn 0.4 had it."""

from tfrun.payload.experiments.names import (
    get_task,
    get_task_description,
    get_task_type,
    is_chief,
    is_evaluator,
    is_worker,
    n_try,
)

__all__ = ["get_task", "get_task_description", "get_task_type", "is_chief", "is_evaluator", "is_worker", "n_try"]
