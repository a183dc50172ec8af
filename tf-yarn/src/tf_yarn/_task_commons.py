"""A task's own role, where tf-yarn 0.6.7 to 0.7 had it."""

from tf_yarn.cluster import get_task, get_task_description, get_task_type, is_chief, is_evaluator, is_worker, n_try
from tfrun.payload.experiments.names import get_task_key

__all__ = [
    "get_task",
    "get_task_description",
    "get_task_key",
    "get_task_type",
    "is_chief",
    "is_evaluator",
    "is_worker",
    "n_try",
]
