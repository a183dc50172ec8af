"""Descriptions of tasks."""

from tfrun.payload.experiments.names import ContainerKey
from tfrun.payload.experiments.specs import (
    MAX_MEMORY_CONTAINER,
    MAX_VCORES_CONTAINER,
    NodeLabel,
    TaskSpec,
    ps_strategy_topology,
    single_server_topology,
)

__all__ = [
    "MAX_MEMORY_CONTAINER",
    "MAX_VCORES_CONTAINER",
    "ContainerKey",
    "NodeLabel",
    "TaskSpec",
    "ps_strategy_topology",
    "single_server_topology",
]
