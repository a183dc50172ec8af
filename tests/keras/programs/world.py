"""What the cases share: where they run, their data, and a small model."""

import os

import keras
import numpy as np
import tensorflow as tf

# Batches of 16, 16 and 1: uneven among three workers, and the last leaves all replicas but one empty.
ROWS, BATCH = 33, 16
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 4)).astype("float32")
Y = (X[:, :1] + X[:, 1:2] * X[:, 2:3] > 0).astype("float32")
WEIGHTS = _random.uniform(0.2, 2, ROWS).astype("float32")
TOKENS = _random.integers(1, 9, (ROWS, 5)) * (np.arange(5) < _random.integers(1, 6, (ROWS, 1)))


class World:
    def __init__(self, strategy, rank, folder):
        self.strategy, self.rank, self.scope = strategy, rank, strategy.scope
        self.is_chief = rank == 0
        self.is_distributed = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.workers = strategy.extended._num_workers if self.is_distributed else 1
        self.shared = folder
        self.own = os.path.join(folder, f"disk-{rank}")
        os.makedirs(self.own, exist_ok=True)
        # As on a cluster with no shared volume.
        os.environ["TFRUN_OUTPUT_DIR"] = self.own

    def wait_for_all(self):
        self.strategy.reduce("SUM", self.strategy.run(lambda: tf.constant(1.0)), axis=None)

    def model(self, *layers, optimizer=None, loss="binary_crossentropy", **options):
        with self.scope():
            model = network(*layers)
            model.compile(optimizer() if optimizer else sgd(), loss, **options)
        return model

    def model_with_two_optimizers(self):
        with self.scope():
            model = Pair(network().layers)
            model.build((None, 4))
            model.compile(sgd())
        model.others = [sgd()]
        return model


class Pair(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_mean(tf.square(self(data[0]) - data[1]))
        for rule, layer in zip((self.optimizer, *self.others), self.layers, strict=True):
            rule.apply(tape.gradient(loss, layer.weights), layer.weights)
        return {"loss": loss}


def network(*layers):
    first, last = keras.layers.Dense(5, activation="tanh"), keras.layers.Dense(1, activation="sigmoid")
    return keras.Sequential([keras.Input((4,)), first, *layers, last])


def sgd(**options):
    return keras.optimizers.SGD(0.1, momentum=0.5, **options)


def batches(*arrays, size=BATCH):
    return tf.data.Dataset.from_tensor_slices(arrays or (X, Y)).batch(size)


def fitted(model, *data, epochs=2, **options):
    history = model.fit(*(data or [batches()]), epochs=epochs, verbose=0, **options).history
    return {"weights": model.get_weights(), "history": history}


def case_list():
    """A dictionary of cases by name, and the decorator that fills it."""
    cases = {}
    return cases, lambda function: cases.setdefault(function.__name__, function)
