"""The examples, the starter script and TensorBoard, on real TensorFlow. digits_keras.py is in the conformance suite."""

import contextlib
import json
import urllib.request
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import EXAMPLES, ends, task_of, wait_for_task, wait_until
from tests.local.commands import cli, cli_json

pytestmark = pytest.mark.tensorflow

KERAS_3_FIT = """
import keras, numpy as np, tensorflow as tf

with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(tf.data.Dataset.from_tensor_slices((np.ones((8, 2)), np.ones(8))).batch(4))
"""


def accuracy(job):
    assert (job["state"], job["restarts"]) == ("Succeeded", 0)
    return json.loads(Path(job["outputs"], "metrics.json").read_text())["test_accuracy"]


def test_the_custom_loop_trains_behind_a_proxy(unused_proxy):
    assert accuracy(cli_json("run", "-w", "2", str(EXAMPLES / "wine_custom_loop.py"))) >= 0.9


def test_parameter_servers_train_with_a_chief_and_an_evaluator():
    roles = ("--chief", "-w", "2", "--ps", "1", "--evaluator")

    assert accuracy(cli_json("run", *roles, str(EXAMPLES / "digits_parameter_server.py"))) >= 0.9


@pytest.mark.parametrize("ps", [[], ["--stock-ps"]], ids=["its own ps", "a stock ps"])
def test_the_classic_script_trains_from_cluster_flags(ps):
    job = cli_json("run", "-w", "2", "--ps", "1", *ps, "--cluster-flags", str(EXAMPLES / "wine_classic_ps.py"))

    assert accuracy(job) >= 0.9


def test_the_script_that_init_writes_trains_and_resumes():
    cli("init")
    first = cli("run", "--name", "first", "--profile", "quick").stdout
    second = cli("run", "--name", "second", "--resume", "first").stdout

    assert "epoch 2/2" in first
    assert second.count("resuming at epoch 3") == 2
    assert float(second.partition("test accuracy: ")[2].split()[0]) >= 0.9
    assert (tfrun.get("second").fetch() / "model.keras").is_file()


def test_keras_3_fit_fails_with_the_way_out():
    Path("fit.py").write_text(KERAS_3_FIT)
    report = cli("--name", "fit", "fit.py", code=1).stderr.partition("Job fit failed")[2]

    assert "What to do: Keras 3's fit() does not work under MultiWorkerMirroredStrategy" in report
    assert "TF_USE_LEGACY_KERAS=1" in report
    assert "model.fit(" in report
    assert "site-packages" not in report
    assert tfrun.get("fit").status().restarts == 0


def test_tensorboard_serves_the_outputs_and_ends_with_the_job(jobs):
    job = jobs.start("hold()", workers=1, tensorboard=True)
    status = wait_for_task(job, "tensorboard-0", "Running")
    board = task_of(status, "tensorboard-0")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def served():
        with (
            contextlib.suppress(OSError),
            direct.open(f"http://127.0.0.1:{board.port}/data/logdir", timeout=60) as page,
        ):
            return json.load(page)

    assert wait_until(served) == {"logdir": status.outputs}
    jobs.go(job, "worker-0")
    ends(job, "Succeeded")
    jobs.assert_nothing_left(job)
