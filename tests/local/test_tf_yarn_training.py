"""tf-yarn programs on real TensorFlow: Keras on today's, and Estimator on 2.15."""

import contextlib
import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from tf_yarn.tensorflow import KerasExperiment, TaskSpec, run_on_yarn

import tfrun
from tests.conformance.jobs import DEADLINE_S, texts, wait_until
from tests.estimator_environment import run_wine_example

pytestmark = pytest.mark.tensorflow

ONE = TaskSpec("2 GiB", 1)


@pytest.fixture(autouse=True)
def _on_this_machine(monkeypatch):
    monkeypatch.setenv("TFRUN_BACKEND", "local")


def said(start, task):
    (status,) = tfrun.jobs()
    return [line.removeprefix(start) for line in texts(tfrun.get(status.name), task) if line.startswith(start)]


@pytest.mark.thorough
def test_a_program_for_horovod_learns_from_the_data_of_every_worker(tmp_path):
    def experiment_fn():
        import horovod.tensorflow.keras as hvd
        import numpy as np
        import tensorflow as tf

        # Each worker's rows tell of one weight only, so neither could learn both alone.
        rows, weights = np.eye(hvd.size(), dtype="float32"), np.array([[2], [-3]], "float32")
        data = tf.data.Dataset.from_tensor_slices((rows, weights))
        own = data.shard(hvd.size(), hvd.rank()).repeat(10 + hvd.rank()).batch(1)
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, use_bias=False, input_shape=(2,))])
        model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.SGD(0.3)), "mse")
        show = tf.keras.callbacks.LambdaCallback(on_train_end=lambda _: print("weights", *model.get_weights()[0].flat))
        parameters = {"epochs": 3, "verbose": 0, "callbacks": [hvd.callbacks.BroadcastGlobalVariablesCallback(0), show]}
        if hvd.rank() == 0:
            parameters["callbacks"].append(tf.keras.callbacks.ModelCheckpoint(str(tmp_path / "saved/{epoch}")))
        return KerasExperiment(model, str(tmp_path), parameters, lambda: own, None, lambda: data.batch(2))

    specs = dict.fromkeys(("chief", "worker", "evaluator"), ONE)
    metrics = run_on_yarn(experiment_fn, specs, custom_task_module="tf_yarn.tensorflow.tasks.gloo_allred_task")
    (weights,) = said("weights ", "chief-0")

    assert [float(weight) for weight in weights.split()] == pytest.approx([2, -3], abs=0.01)
    assert said("weights ", "worker-0") == [weights]
    assert sorted(path.parent.name for path in tmp_path.glob("saved/**/saved_model.pb")) == ["1", "2", "3"]
    (loss,) = said("tf_yarn: evaluation of epoch 3: loss ", "evaluator-0")
    assert float(loss) < 1e-4
    assert list(metrics.train_eval_time_per_node) == list(metrics.container_duration) == [(kind, 0) for kind in specs]
    for key, span in metrics.train_eval_time_per_node.items():
        assert timedelta(0) < span < metrics.container_duration[key]
    assert metrics.total_training_duration >= metrics.train_eval_time_per_node["chief", 0]
    assert metrics.total_eval_duration == metrics.train_eval_time_per_node["evaluator", 0]


@pytest.mark.thorough
def test_a_keras_experiment_is_distributed_without_being_asked(tmp_path):
    def experiment_fn():
        import numpy as np
        import tensorflow as tf

        model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(1,))])
        model.compile(tf.keras.optimizers.SGD(0.3), "mse")
        show = tf.keras.callbacks.LambdaCallback(
            on_train_end=lambda _: print(
                "fit", model.distribute_strategy.num_replicas_in_sync, model.get_weights()[0][0, 0]
            )
        )
        x = np.linspace(-1, 1, 128, dtype="float32").reshape(-1, 1)
        parameters = {"epochs": 3, "batch_size": 8, "verbose": 0, "callbacks": [show]}
        return KerasExperiment(model, str(tmp_path), parameters, lambda: x, lambda: 2 * x, None)

    run_on_yarn(experiment_fn, {"chief": ONE, "worker": ONE})
    (result,) = said("fit ", "chief-0")

    assert [float(number) for number in result.split()] == pytest.approx([2, 2], abs=0.01)
    assert said("fit ", "worker-0") == [result]


@pytest.mark.thorough
def test_tensorboard_still_serves_after_training(tmp_path):
    board = TaskSpec("2 GiB", 1, tb_model_dir=str(tmp_path), tb_termination_timeout_seconds=600)
    board.tb_extra_args = "--window_title wine"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def served():
        for url in said("tf_yarn: TensorBoard will listen at ", "tensorboard-0"):
            with contextlib.suppress(OSError), direct.open(f"{url}/data/environment", timeout=60) as page:
                return json.load(page)

    with ThreadPoolExecutor() as threads:
        threads.submit(run_on_yarn, lambda: sys.exit(0), {"chief": ONE, "tensorboard": board})
        job = tfrun.get(wait_until(tfrun.jobs)[0].name)
        try:
            wait_until(lambda: job.status().tasks[0].state == "Succeeded")
            page = wait_until(served)
        finally:
            job.cancel()

    assert (page["data_location"], page["window_title"]) == (str(tmp_path), "wine")


@pytest.mark.timeout(900)
@pytest.mark.thorough
def test_the_wine_example_trains_an_estimator_and_reports_to_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    run_wine_example(tmp_path / "model", 2 * DEADLINE_S)
    tracked = {path.name for path in tmp_path.glob("runs/*/*/*/*")}

    assert {"steps_per_sec_0", "total_training_duration_0", "evaluator_0_nb_eval_steps_0", "logs_0.txt"} <= tracked
