"""Fits y = 3x on every worker together. Put your own script in its place."""

import sys

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    slope = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def learn():
    x = tf.random.normal([64])
    slope.assign_sub(0.2 * tf.reduce_mean((slope * x - 3 * x) * x))


step = tf.function(lambda: strategy.run(learn))
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 100):
    step()
print(f"slope {slope.numpy():.2f} on {strategy.num_replicas_in_sync} replicas")
