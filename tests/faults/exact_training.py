"""Two workers train a small model, so that every step depends only on the checkpoint before it and on its number."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

OUTPUTS, ATTEMPT = Path(os.environ["TFRUN_OUTPUT_DIR"]), int(os.environ["TFRUN_ATTEMPT"])
STEPS, SAVE_EVERY = 60, 4
# In its Nth attempt it waits to be killed after the Nth of these steps.
WAIT_AFTER = [int(step) for step in sys.argv[1:]][ATTEMPT - 1 : ATTEMPT]

tf.config.experimental.enable_op_determinism()
strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
first = {"aggregation": tf.VariableAggregation.ONLY_FIRST_REPLICA}
with strategy.scope():
    shapes = ([8, 16], [16, 1])
    weights = [tf.Variable(0.3 * tf.random.stateless_normal(shape, [1, 1]), **first) for shape in shapes]
    momenta = [tf.Variable(tf.zeros(shape), **first) for shape in shapes]


@tf.function
def train_step(seed):
    def on_replica():
        features = tf.random.stateless_normal([32, 8], seed)
        with tf.GradientTape() as tape:
            predicted = tf.tanh(features @ weights[0]) @ weights[1]
            loss = tf.reduce_mean((predicted - tf.sin(features[:, :1])) ** 2)
        gradients = tf.distribute.get_replica_context().all_reduce("mean", tape.gradient(loss, weights))
        for weight, momentum, gradient in zip(weights, momenta, gradients, strict=True):
            velocity = 0.9 * momentum + gradient
            momentum.assign(velocity)
            weight.assign_sub(0.02 * velocity)
        return loss

    return strategy.reduce("mean", strategy.run(on_replica), axis=None)


done = tf.Variable(0)
checkpoint = tf.train.Checkpoint(weights=weights, momenta=momenta, done=done)
manager = tf.train.CheckpointManager(checkpoint, str(OUTPUTS / "checkpoints"), max_to_keep=2)
manager.restore_or_initialize()
print("from step", int(done))
for step in range(int(done) + 1, STEPS + 1):
    print("loss", float(train_step(tf.constant([step, index]))))
    done.assign(step)
    if index == 0 and step % SAVE_EVERY == 0:
        manager.save()
    if step in WAIT_AFTER:
        print("waiting")
        time.sleep(3600)
np.save(OUTPUTS / f"weights-{index}.npy", np.concatenate([weight.numpy().ravel() for weight in weights]))
