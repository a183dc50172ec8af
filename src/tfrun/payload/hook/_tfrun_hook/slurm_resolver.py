"""Has TensorFlow's SlurmClusterResolver describe the job's own tasks.

By itself it counts ports from 8888, which another job on the node may have, expects tasks in the order of their nodes'
names, and picks GPUs anew. Its `jobs` still name the roles: tasks fill them in alphabetical order, as ranks would.
"""

import os
import sys

from .after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODULE = "tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver"


def install() -> None:
    # Read now, since a script may set the variable from what the resolver says.
    config = os.environ.get("TF_CONFIG")
    if config:
        after_import(_MODULE, lambda: _patch(sys.modules[_MODULE], config))


def _patch(module: "Any", config: str) -> None:
    import inspect
    import json

    resolver = module.SlurmClusterResolver
    signature = inspect.signature(resolver.__init__)

    def initialize(self: "Any", *args: "Any", **named: "Any") -> None:
        given, described = signature.bind(self, *args, **named).arguments, json.loads(config)
        cluster, own = described["cluster"], described["task"]
        tasks = [(role, index) for role in sorted(cluster) for index in range(len(cluster[role]))]
        jobs = given.get("jobs") or {"worker": len(tasks)}
        if sum(jobs.values()) != len(tasks):
            wanted = f"SlurmClusterResolver was given {sum(jobs.values())} tasks"
            raise RuntimeError(f"{wanted}, and the job has {len(tasks)}. Change `jobs`, or tfrun's --workers.")
        places = [(role, index) for role in sorted(jobs) for index in range(jobs[role])]
        self._rank = tasks.index((own["type"], own["index"]))
        self._cluster_allocation = {role: [] for role in jobs}
        for (role, _), (own_role, index) in zip(places, tasks):
            self._cluster_allocation[role].append(cluster[own_role][index])
        self.task_type, self.task_id = places[self._rank]
        self.rpc_layer = given.get("rpc_layer", "grpc")
        self._gpus_per_task = len([each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each])

    resolver.__init__ = initialize
    resolver.cluster_spec = lambda self: module.ClusterSpec(self._cluster_allocation)
