"""Synchronous training in which one worker meets a fault: faulty_training.py FAULT TASK."""

import ctypes
import importlib
import json
import os
import signal
import socket
import sys
import time

import numpy as np
import tensorflow as tf

FAULT = sys.argv[1] if sys.argv[2] in (os.environ["TFRUN_TASK"], "all") else None
OUTPUTS = os.environ["TFRUN_OUTPUT_DIR"]
STEPS, FAULTY_STEP = 6, 3


def fill_memory():
    held = []
    for _ in range(64):
        held.append(np.ones(64 * 2**20, np.uint8))
        time.sleep(0.05)
    time.sleep(600)


def restore_from_own_disk():
    tf.train.Checkpoint(weights=weights).read(os.path.join(OUTPUTS, os.environ["TFRUN_TASK"], "ckpt-1"))


def read_shard():
    time.sleep(3600)


def listen_on_own_port():
    config = json.loads(os.environ["TF_CONFIG"])
    address = config["cluster"]["worker"][config["task"]["index"]]
    return socket.create_server(("127.0.0.1", int(address.rpartition(":")[2])))


BEFORE_THE_STRATEGY = {"late_strategy": lambda: tf.constant(1.0) + 1, "port_taken": listen_on_own_port}
BETWEEN_STEPS = {
    "missing_module": lambda: importlib.import_module("augmentations"),
    "memory_limit": fill_memory,
    # More than a process can address, so it is refused whatever the machine has.
    "host_memory": lambda: tf.ones([2**24, 2**24]),
    "full_disk": lambda: tf.io.write_file("/dev/full", b"weights" * 2**14),
    "unshared_checkpoint": restore_from_own_disk,
    "segfault": lambda: ctypes.string_at(0),
    "stopped": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "asleep": read_shard,
}

kept = BEFORE_THE_STRATEGY.get(FAULT, lambda: None)()
strategy = tf.distribute.MultiWorkerMirroredStrategy()

if FAULT == "keras3_fit":
    with strategy.scope():
        model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    model.fit(np.ones((12, 2)), np.ones((12, 1)), batch_size=6)

with strategy.scope():
    weights = tf.Variable([0.0, 0.0], aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


@tf.function
def train_step(features):
    def on_replica():
        gradient = tf.debugging.check_numerics(2 * (weights - features), "gradient")
        weights.assign_sub(0.1 * tf.distribute.get_replica_context().all_reduce("mean", gradient))

    strategy.run(on_replica)


for step in range(FAULTY_STEP if FAULT == "fewer_batches" else STEPS):
    fault = FAULT if step == FAULTY_STEP else None
    BETWEEN_STEPS.get(fault, lambda: None)()
    train_step(tf.constant([1.0, np.nan if fault == "nan_in_graph" else 2.0]))
    print("step", step, weights.numpy())
