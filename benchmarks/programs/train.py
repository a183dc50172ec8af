"""What every launcher runs: all-reduce steps without end. It tells when its first step ended."""

import json
import os
import signal
import time

import tensorflow as tf

ON_A_CLUSTER = "BENCH_MARKS" not in os.environ
config = json.loads(os.environ["TF_CONFIG"])
index = config["task"]["index"]


def mark(**facts):
    place = os.environ.get("CONTAINER_ID") or config["cluster"]["worker"][index].rpartition(":")[0]
    line = json.dumps({"at": time.time(), "index": index, "pid": os.getpid(), "place": place, **facts})
    if ON_A_CLUSTER:
        print(line, flush=True)
    else:
        with open(os.environ["BENCH_MARKS"], "a") as file:
            file.write(line + "\n")


strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.eye(64))


def descend():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.random.normal((256, 64)) @ weights - 1))
    return tape.gradient(loss, weights)


@tf.function
def step():
    weights.assign_sub(0.01 * strategy.reduce("MEAN", strategy.run(descend), axis=None))


step()
mark(event="first step")

if ON_A_CLUSTER:
    # TensorFlow swallows SIGTERM, which would charge the making of new pods with a whole grace period.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while True:
        step()
        time.sleep(0.02)  # The cluster's own daemons share these cores.

while True:
    step()
