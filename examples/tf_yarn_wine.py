"""A tf-yarn program: a DNNClassifier on scikit-learn's wine data, with a chief, a worker, a ps and an evaluator.

It needs TensorFlow 2.15 or older, scikit-learn, and a folder that every task can reach:

    python examples/tf_yarn_wine.py hdfs:///user/$USER/wine
    TFRUN_BACKEND=local python examples/tf_yarn_wine.py /tmp/wine
"""

import functools
import os
import sys
import time

from tf_yarn.tensorflow import Experiment, TaskSpec, run_on_yarn

STEPS = 3000


def make_experiment(model_dir):
    import tensorflow as tf
    from sklearn.datasets import load_wine
    from sklearn.model_selection import train_test_split

    features, labels = load_wine(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(features, labels, stratify=labels, random_state=0)
    mean, deviation = train_x.mean(axis=0), train_x.std(axis=0)

    def dataset(x, y):
        return tf.data.Dataset.from_tensor_slices(({"wine": ((x - mean) / deviation).astype("float32")}, y))

    class WaitForChief(tf.estimator.SessionRunHook):
        """A worker that comes before the chief is ready sleeps for 30 s, and would miss a run as short as this."""

        def begin(self):
            while not estimator.config.is_chief and not estimator.latest_checkpoint():
                time.sleep(0.1)

    estimator = tf.estimator.DNNClassifier(
        hidden_units=[32, 16],
        feature_columns=[tf.feature_column.numeric_column("wine", shape=features.shape[1:])],
        n_classes=3,
        optimizer="Adam",
        model_dir=model_dir,
        config=tf.estimator.RunConfig(log_step_count_steps=500, experimental_max_worker_delay_secs=1),
    )
    return Experiment(
        estimator,
        tf.estimator.TrainSpec(
            lambda: dataset(train_x, train_y).shuffle(200).repeat().batch(32), STEPS, [WaitForChief()]
        ),
        tf.estimator.EvalSpec(lambda: dataset(test_x, test_y).batch(64), start_delay_secs=0, throttle_secs=2),
    )


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    model_dir = sys.argv[1] if "://" in sys.argv[1] else os.path.abspath(sys.argv[1])
    metrics = run_on_yarn(
        functools.partial(make_experiment, model_dir),
        {kind: TaskSpec(memory="2 GiB", vcores=1) for kind in ("chief", "worker", "ps", "evaluator")},
        name="wine",
    )
    print(f"Trained in {metrics.total_training_duration}. The model is in {model_dir}.")


if __name__ == "__main__":
    main()
