"""All-reduce steps without end, which the first worker counts in a file. BENCH_STEP_S adds checkpoints."""

import json
import os
import time

import tensorflow as tf

CHECKPOINT_EVERY_S = 2.0
marks, step_s = os.environ["BENCH_MARKS"], float(os.environ.get("BENCH_STEP_S", 0))
index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights, steps = tf.Variable(tf.eye(64)), tf.Variable(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights, steps=steps), f"{marks}.saved", 3)
    manager.restore_or_initialize()


def descend():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.random.normal((256, 64)) @ weights - 1))
    return tape.gradient(loss, weights)


@tf.function
def step():
    weights.assign_sub(0.01 * strategy.reduce("MEAN", strategy.run(descend), axis=None))


step()
done, saved_at = int(steps.numpy()), time.monotonic()
counter = os.open(f"{marks}.count", os.O_WRONLY | os.O_CREAT)
with open(marks, "a") as file:
    file.write(json.dumps({"at": time.time(), "index": index, "pid": os.getpid(), "event": "first step"}) + "\n")
while True:
    due = time.monotonic() + step_s
    step()
    done += 1
    if index == 0:
        os.pwrite(counter, b"%12d" % done, 0)
    if step_s:
        if index == 0 and time.monotonic() - saved_at >= CHECKPOINT_EVERY_S:
            saved_at = time.monotonic()
            steps.assign(done)
            manager.save()
        # As if an accelerator took the rest of the step.
        time.sleep(max(due - time.monotonic(), 0))
