"""The names in a program's code that tell its framework, and whether it is distributed."""

from __future__ import annotations

from dataclasses import dataclass

from tfrun.frameworks.jax import JAX
from tfrun.frameworks.pytorch import PYTORCH
from tfrun.frameworks.tensorflow import TENSORFLOW

ALL_REDUCE = {"MultiWorkerMirroredStrategy", "CollectiveAllReduceStrategy", "multi_worker_mirrored"}
READS_CLUSTER = {"TF_CONFIG", "TFConfigClusterResolver"}
TENSORFLOW_VARIABLES = {*READS_CLUSTER, "WORKER_NUMBER", "TOT_WORKERS"}


@dataclass(frozen=True)
class Signs:
    # The framework and the libraries that stand on it. Keras has a back end of its own choice.
    packages: set[str]
    # Each is a way to reach the other tasks, or to tell which task this is.
    uses_peers: set[str]
    # Completes "To distribute it, …".
    how_to: str


SIGNS = {
    TENSORFLOW.name: Signs(
        {"tensorflow", "tf_keras"},
        {*ALL_REDUCE, *TENSORFLOW_VARIABLES, "train_and_evaluate"},
        "build the model in the scope of a tf.distribute.MultiWorkerMirroredStrategy, as `tfrun init` does",
    ),
    PYTORCH.name: Signs(
        {"torch", "lightning", "pytorch_lightning", "accelerate", "torchvision", "transformers"},
        {
            *("init_process_group", "init_device_mesh", "DistributedDataParallel", "RANK", "LOCAL_RANK", "WORLD_SIZE"),
            *("Accelerator", "PartialState", "TrainingArguments", "num_nodes", "distribution.initialize"),
            *("DDPStrategy", "FSDPStrategy", "ddp", "fsdp"),
        },
        "wrap the model in DistributedDataParallel, as `tfrun init --framework pytorch` does",
    ),
    JAX.name: Signs(
        {"jax", "flax", "optax", "equinox"},
        {"distributed.initialize", "distribution.initialize", "JAX_PROCESS_ID"},
        "call jax.distributed.initialize() and shard the batches, as `tfrun init --framework jax` does",
    ),
}
