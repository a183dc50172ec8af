"""A TFJob of any generation, in one shape. A PyTorchJob and a JAXJob are read into it too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tfrun.config.values import BadValue, size

Object = dict[str, Any]

CONTAINER = "tensorflow"
DEFAULT_PORT, PORT_NAME = 2222, "tfjob-port"
NEVER, ON_FAILURE, ALWAYS, EXIT_CODE = "Never", "OnFailure", "Always", "ExitCode"
# No manifest can name this one. It is how the generations before v1 restarted: after exit codes from 128 up.
ON_SIGNAL = "OnSignal"
ALL_WORKERS = "AllWorkers"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
GPU, OLD_GPU = "nvidia.com/gpu", "alpha.kubernetes.io/nvidia-gpu"


@dataclass(frozen=True)
class JobKind:
    """One of Kubeflow's kinds of job."""

    name: str
    # tfrun's name for its framework is also that of the container that trains.
    framework: str
    replicas_key: str
    default_restart: str
    # The keys of a spec that no other kind has.
    own_keys: tuple[str, ...] = ()
    port: int = DEFAULT_PORT


TFJOB = JobKind("TFJob", CONTAINER, "tfReplicaSpecs", NEVER)
PYTORCHJOB = JobKind(
    "PyTorchJob", "pytorch", "pytorchReplicaSpecs", ON_FAILURE, ("nprocPerNode", "elasticPolicy"), 23456
)
JAXJOB = JobKind("JAXJob", "jax", "jaxReplicaSpecs", NEVER, port=6666)
KINDS = {kind.name.lower(): kind for kind in (TFJOB, PYTORCHJOB, JAXJOB)}


@dataclass
class Replica:
    # In lower case. It may be one that TensorFlow does not know.
    role: str
    count: int
    restart: str
    port: int
    # As the API takes it, with the task's own container first. None stands for the stock ps.
    template: Object | None
    # `file:line` of the entry, and of its `replicas`.
    place: str
    count_place: str = ""
    # Set if it has several containers and none is marked as the task's: what to tell the user.
    unclear_container: str | None = None
    # Set if its restartPolicy replaces another in its template. It is among the job's warnings too.
    restart_warning: str | None = None


@dataclass
class TFJob:
    # `file:line` of the object, and of each key of its metadata, spec and runPolicy by the name that v1 gives it.
    place: str
    places: dict[str, str] = field(default_factory=dict)
    kind: JobKind = TFJOB
    # A PyTorchJob's nprocPerNode, if that is a number, and whether it is `cpu`.
    procs: int | None = None
    procs_by_cores: bool = False
    # Whether Kubeflow's WORLD_SIZE counts those processes, and not the tasks.
    counts_procs: bool = False
    is_elastic: bool = False
    # Whether pre_v1.py has converted it. Only what is written back for its old clients depends on this.
    is_pre_v1: bool = False
    # Those of name, generateName, namespace, labels and annotations that it has.
    metadata: Object = field(default_factory=dict)
    replicas: list[Replica] = field(default_factory=list)
    # As v1 spells it, wherever the file had each key.
    run_policy: Object = field(default_factory=dict)
    all_workers: bool = False
    # The task that terminationPolicy names.
    decider: str | None = None
    dynamic_workers: bool = False
    tf_image: str | None = None
    tensorboard: Object | None = None
    # What the reader passed over or had to assume.
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(
            self.metadata.get("name") or self.metadata.get("generateName", "").rstrip("-") or self.kind.name.lower()
        )

    @property
    def counts(self) -> dict[str, int]:
        return {replica.role: replica.count for replica in self.replicas if replica.count}

    @property
    def unclear_containers(self) -> list[str]:
        return [each.unclear_container for each in self.replicas if each.count and each.unclear_container]

    def at(self, key: str) -> str:
        return placed(self.places.get(key, self.place), key)


def placed(place: str, text: str) -> str:
    """A message that starts with its place. An object in a cluster has none."""
    return f"{place}: {text}" if place else text


def own_container(template: Object) -> Object:
    container: Object = template["spec"]["containers"][0]
    return container


def memory_limit(container: Object) -> int | None:
    """In bytes. None if it has no limit that can be read."""
    try:
        return size(container["resources"]["limits"]["memory"])
    except (BadValue, KeyError):
        return None
