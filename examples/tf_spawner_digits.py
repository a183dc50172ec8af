"""Train on noisy digits in one file, with each worker reading its own share of the data.

    tf-spawner -w 2 --wait examples/tf_spawner_digits.py

WORKER_NUMBER and TOT_WORKERS choose the share. tfrun sets them too, so `tfrun -w 2` runs this unchanged, and so
does plain `python`, as a single worker. The digits are drawn here, so it needs only TensorFlow and no network.
"""

import os

import numpy as np
import tensorflow as tf

WORKER_NUMBER = int(os.environ.get("WORKER_NUMBER", "0"))
TOT_WORKERS = int(os.environ.get("TOT_WORKERS", "1"))
STEPS = int(os.environ.get("STEPS", "100"))
BATCH_SIZE = 64  # For each worker.
LEARNING_RATE = 0.5

# The seven strokes of a digital clock's digit on an 8 by 8 grid, as rows and columns, and those of each digit.
STROKES = {
    "a": np.s_[0, 2:6],
    "b": np.s_[0:4, 5],
    "c": np.s_[3:7, 5],
    "d": np.s_[6, 2:6],
    "e": np.s_[3:7, 2],
    "f": np.s_[0:4, 2],
    "g": np.s_[3, 2:6],
}
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def draw_digits(count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(10, size=count)
    images = random.normal(0, 0.25, (count, 8, 8)).astype("float32")
    for image, label in zip(images, labels):
        ink = np.zeros_like(image)
        for stroke in DIGITS[label]:
            ink[STROKES[stroke]] = 1
        image += ink
    return images.reshape(count, 64), labels


def main():
    # The strategy reads the cluster from TF_CONFIG, and has to exist before any other TensorFlow op runs.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    images, labels = draw_digits(4000, seed=0)
    own = tf.data.Dataset.from_tensor_slices((images, labels)).shard(TOT_WORKERS, WORKER_NUMBER)
    print(f"worker {WORKER_NUMBER} of {TOT_WORKERS} has {len(own)} of the {len(images)} images", flush=True)
    batches = iter(strategy.distribute_datasets_from_function(lambda _: own.shuffle(1000).repeat().batch(BATCH_SIZE)))

    with strategy.scope():
        weights = tf.Variable(tf.zeros((64, 10)))
        biases = tf.Variable(tf.zeros(10))

    def step(x, y):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, x @ weights + biases)
            loss = tf.nn.compute_average_loss(losses)
        return loss, tape.gradient(loss, [weights, biases])

    @tf.function
    def train_step(batch):
        loss, gradients = strategy.run(step, batch)
        # Every worker applies the sum of all workers' gradients, so their copies stay equal.
        for variable, gradient in zip([weights, biases], gradients):
            variable.assign_sub(LEARNING_RATE * strategy.reduce("SUM", gradient, axis=None))
        return strategy.reduce("SUM", loss, axis=None)

    for number in range(1, STEPS + 1):
        loss = train_step(next(batches))
        if number % 20 == 0:
            print(f"step {number}/{STEPS}  loss {loss:.4f}", flush=True)

    test_images, test_labels = draw_digits(1000, seed=1)
    predicted = (test_images @ weights.numpy() + biases.numpy()).argmax(axis=1)
    print(f"test accuracy: {(predicted == test_labels).mean():.4f}")


if __name__ == "__main__":
    main()
