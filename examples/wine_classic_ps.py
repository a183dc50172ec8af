"""Train on the wine data in the TensorFlow 1 style, with the cluster given as flags instead of TF_CONFIG.

    tfrun -w 2 --ps 1 --cluster-flags examples/wine_classic_ps.py

Every worker builds its own graph and updates the variables on the ps without waiting for the others.
Worker 0 is the chief: it initializes or restores the variables, saves them, and scores the model.
TFRUN_OUTPUT_DIR must be a folder that it shares with the ps. Needs scikit-learn.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

BATCH_SIZE = 16
STEPS_PER_SAVE = 100
SEED = 0


def load_data() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    x, y = load_wine(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.25, stratify=y, random_state=SEED)
    mean, std = x_train.mean(axis=0), x_train.std(axis=0)
    return (x_train - mean) / std, (x_test - mean) / std, y_train, y_test


def train(cluster: tf.train.ClusterSpec, target: str, task_index: int, steps: int) -> None:
    is_chief = task_index == 0
    output_dir = Path(os.environ.get("TFRUN_OUTPUT_DIR", "output")).resolve()
    checkpoint_dir = output_dir / "checkpoints"
    x_train, x_test, y_train, y_test = load_data()

    device = f"/job:worker/task:{task_index}"
    with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=cluster)):
        x = tf.placeholder(tf.float32, [None, 13])
        y = tf.placeholder(tf.int64, [None])
        weights = tf.get_variable("weights", [13, 3], initializer=tf.zeros_initializer())
        biases = tf.get_variable("biases", [3], initializer=tf.zeros_initializer())
        logits = tf.matmul(x, weights) + biases
        loss_op = tf.losses.sparse_softmax_cross_entropy(y, logits)
        global_step = tf.train.get_or_create_global_step()
        train_op = tf.train.GradientDescentOptimizer(0.05).minimize(loss_op, global_step)
        saver = tf.train.Saver(save_relative_paths=True)  # Relative, so that the folder can be moved.

    # Without the filter a session waits for every task, even for a worker that has finished and gone.
    config = tf.ConfigProto(device_filters=["/job:ps", device])
    # MonitoredTrainingSession would do, but a worker that is up before the chief then sleeps for 30 s.
    manager = tf.train.SessionManager(ready_op=tf.report_uninitialized_variables(), recovery_wait_secs=0.5)
    if is_chief:
        checkpoint_dir.mkdir(parents=True, exist_ok=True)
        init_op = tf.global_variables_initializer()
        session = manager.prepare_session(target, init_op, saver, str(checkpoint_dir), config=config)
    else:
        session = manager.wait_for_session(target, config=config)

    with session:
        step = saved_step = session.run(global_step)
        if is_chief and tf.train.latest_checkpoint(str(checkpoint_dir)):
            print(f"resuming at step {step}", flush=True)

        rng = np.random.default_rng(SEED + task_index)
        while step < steps:
            rows = rng.choice(len(x_train), BATCH_SIZE)
            _, loss = session.run([train_op, loss_op], {x: x_train[rows], y: y_train[rows]})
            step = session.run(global_step)
            # The other workers count steps too, so this one may never see a round number.
            if step >= min(saved_step + STEPS_PER_SAVE, steps):
                saved_step = step
                if is_chief:
                    saver.save(session, str(checkpoint_dir / "model"), step, write_meta_graph=False)
                print(f"step {step}/{steps}  loss {loss:.4f}", flush=True)

        if is_chief:
            accuracy = float(np.mean(session.run(logits, {x: x_test}).argmax(axis=1) == y_test))
            (output_dir / "metrics.json").write_text(json.dumps({"test_accuracy": accuracy}) + "\n")
            print(f"test accuracy: {accuracy:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a wine classifier with between-graph replication.")
    parser.add_argument("--ps_hosts", required=True, help="host:port of each ps, with commas between")
    parser.add_argument("--worker_hosts", required=True, help="host:port of each worker, likewise")
    parser.add_argument("--job_name", required=True, choices=["ps", "worker"])
    parser.add_argument("--task_index", required=True, type=int)
    parser.add_argument("--steps", type=int, default=1500, help="for all workers together")
    args = parser.parse_args()

    tf.disable_eager_execution()
    cluster = tf.train.ClusterSpec({"ps": args.ps_hosts.split(","), "worker": args.worker_hosts.split(",")})
    server = tf.train.Server(cluster, job_name=args.job_name, task_index=args.task_index)
    if args.job_name == "ps":
        server.join()  # Never returns: tfrun stops the ps when the workers are done.
    else:
        train(cluster, server.target, args.task_index, args.steps)


if __name__ == "__main__":
    main()
