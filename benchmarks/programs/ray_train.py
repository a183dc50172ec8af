"""Runs a script under Ray Train, on a Ray cluster that it starts: ray_train.py WORKERS SCRIPT."""

import os
import runpy
import sys

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.tensorflow import TensorflowTrainer

workers, script = int(sys.argv[1]), os.path.abspath(sys.argv[2])


def train():
    runpy.run_path(script, run_name="__main__")


ray.init(
    address="local",
    num_cpus=workers,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=100 * 2**20,
    _node_ip_address="127.0.0.1",
)
TensorflowTrainer(
    train,
    scaling_config=ScalingConfig(num_workers=workers),
    run_config=RunConfig(storage_path=os.path.abspath("ray"), failure_config=FailureConfig(max_failures=20)),
).fit()
