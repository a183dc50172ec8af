"""Train on handwritten digits with ParameterServerStrategy. One script serves every role.

    tfrun --chief -w 2 --ps 1 --evaluator examples/digits_parameter_server.py

The ps holds the variables, the workers run the steps that the chief hands out, and the evaluator scores the
checkpoints. TFRUN_OUTPUT_DIR must be one folder that all of them share. Needs scikit-learn.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

BATCH_SIZE = 64  # For each step, which runs on one worker.
SEED = 0


def load_data() -> list[np.ndarray]:
    x, y = load_digits(return_X_y=True)
    return train_test_split((x / 16).astype("float32"), y, test_size=0.2, stratify=y, random_state=SEED)


def build_model() -> keras.Model:
    return keras.Sequential([keras.Input((64,)), keras.layers.Dense(128, activation="relu"), keras.layers.Dense(10)])


def serve(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    """Runs whatever the chief sends. Never returns: tfrun stops the servers when the chief is done."""
    server = tf.distribute.Server(
        resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id, protocol="grpc"
    )
    server.join()


def train(resolver: tf.distribute.cluster_resolver.ClusterResolver, output_dir: Path, epochs: int) -> None:
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    x_train, _, y_train, _ = load_data()

    with strategy.scope():
        model = build_model()
        optimizer = keras.optimizers.Adam(0.005)
        optimizer.build(model.trainable_variables)  # Now, so that its state is there to be restored.
        epochs_done = tf.Variable(0, dtype=tf.int64)

    def make_dataset() -> tf.data.Dataset:
        # No seed: every worker reads all the data, and should do so in an order of its own.
        dataset = tf.data.Dataset.from_tensor_slices((x_train, y_train))
        return dataset.shuffle(len(x_train)).repeat().batch(BATCH_SIZE)

    def replica_step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            loss = tf.nn.compute_average_loss(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    @tf.function
    def train_step(batches: tf.data.Iterator) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(replica_step, args=next(batches)), axis=None)

    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, epochs_done=epochs_done)
    manager = tf.train.CheckpointManager(checkpoint, str(output_dir / "checkpoints"), max_to_keep=3)
    if manager.restore_or_initialize():
        print(f"resuming at epoch {int(epochs_done) + 1}", flush=True)

    batches = iter(coordinator.create_per_worker_dataset(make_dataset))
    for epoch in range(int(epochs_done) + 1, epochs + 1):
        losses = [coordinator.schedule(train_step, args=(batches,)) for _ in range(len(x_train) // BATCH_SIZE)]
        coordinator.join()
        epochs_done.assign(epoch)
        manager.save()
        print(f"epoch {epoch}/{epochs}  loss {np.mean(coordinator.fetch(losses)):.4f}", flush=True)


def evaluate(output_dir: Path, epochs: int) -> None:
    """Scores the newest checkpoint each time there is one, and returns after that of the last epoch."""
    _, x_test, _, y_test = load_data()
    model = build_model()
    epochs_done = tf.Variable(0, dtype=tf.int64)
    checkpoint = tf.train.Checkpoint(model=model, epochs_done=epochs_done)

    for path in tf.train.checkpoints_iterator(str(output_dir / "checkpoints")):
        try:
            checkpoint.restore(path).expect_partial()  # The optimizer's state is of no use here.
        except tf.errors.NotFoundError:
            continue  # The chief has replaced it with a newer one in the meantime.
        accuracy = float(np.mean(np.argmax(model(x_test), axis=1) == y_test))
        print(f"after epoch {int(epochs_done)}: accuracy {accuracy:.4f}", flush=True)
        if epochs_done >= epochs:
            break

    (output_dir / "metrics.json").write_text(json.dumps({"test_accuracy": accuracy}) + "\n")
    print(f"test accuracy: {accuracy:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a digit classifier with parameter servers.")
    parser.add_argument("--epochs", type=int, default=25)
    args = parser.parse_args()
    output_dir = Path(os.environ.get("TFRUN_OUTPUT_DIR", "output"))

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if not {"chief", "worker", "ps"} <= set(resolver.cluster_spec().jobs):
        # With no chief the servers would wait for ever.
        parser.error("needs a chief, workers and a ps: run it with `tfrun --chief --ps 1 --evaluator`")

    if resolver.task_type == "chief":
        train(resolver, output_dir, args.epochs)
    elif resolver.task_type == "evaluator":
        evaluate(output_dir, args.epochs)
    else:
        serve(resolver)


if __name__ == "__main__":
    main()
