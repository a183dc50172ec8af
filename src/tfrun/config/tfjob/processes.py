"""What a PyTorchJob's container is told of the number of its processes, where an ordinary task is told otherwise."""

from __future__ import annotations

import re

from tfrun.config.layers import Layer
from tfrun.config.tfjob.model import GPU, Object
from tfrun.config.tfjob.variables import command_words

_TAKES_SIZE_FOR_NODES = re.compile(r"""--(?:nnodes|num[-_](?:machines|nodes))[= ]+["']?\$[({]?WORLD_SIZE\b""")
_PLAIN_PYTHON = re.compile(r"(?:\S*/)?python[\d.]* (?:-u )?\S+\.py\b")


def process_variables(settings: Layer, container: Object, in_pod: bool) -> dict[str, str]:
    about, procs = settings["tfjob"], settings.get("procs")
    if procs:
        tasks = sum(own.get("count", 0) for own in settings["roles"].values())
        return {"WORLD_SIZE": str(tasks * procs)} if about.get("counts_procs") else {}
    if about.get("procs_by_cores"):
        return {"PET_NPROC_PER_NODE": "cpu"}
    resources = container.get("resources", {})
    amounts = {**resources.get("requests", {}), **resources.get("limits", {})}
    devices = [name for name, amount in amounts.items() if "/" in name and amount != "0"]
    # tfrun counts only NVIDIA's whole GPUs.
    has_others = in_pod and GPU not in devices and (devices or resources.get("claims"))
    return {"PET_NPROC_PER_NODE": "auto"} if has_others else {}


def size_warnings(settings: Layer, container: Object) -> list[str]:
    """Where a command seems to take WORLD_SIZE for the number of tasks, and it is not."""
    procs, command = settings.get("procs", 1), " ".join(command_words(container))
    if procs == 1 or not settings["tfjob"].get("counts_procs"):
        return []
    cause = f"as under Kubeflow, WORLD_SIZE counts {procs} processes for each task"
    if _TAKES_SIZE_FOR_NODES.search(command):
        return [f"{cause}, so its launcher would wait for too many nodes. Give it $PET_NNODES."]
    if _PLAIN_PYTHON.match(command):
        return [f"{cause}. Unless the script starts them itself, run it with torchrun, or remove nprocPerNode."]
    return []
