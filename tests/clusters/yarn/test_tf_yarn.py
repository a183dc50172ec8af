"""A program written for tf-yarn, on the real YARN."""

import json
import os
import sys
from pathlib import Path

import pytest
from tf_yarn.tensorflow import RunFailed, TaskSpec, run_on_yarn

from tests.conformance.jobs import wait_until
from tests.estimator_environment import estimator_python, run_wine_example
from tfrun.backends.home import job_names


@pytest.fixture(autouse=True)
def _with_no_backend_named(cluster, monkeypatch):
    monkeypatch.delenv("TFRUN_BACKEND")


def own_application(cluster):
    (name,) = job_names()
    return cluster.applications(name)[-1]


@pytest.mark.tensorflow
@pytest.mark.timeout(900)
def test_a_dnn_classifier_trains_with_chief_worker_ps_and_evaluator(cluster, tmp_path):
    # Maven's jars come with no libhdfs, so the model is in a folder that the nodes share.
    Path("tfrun.yaml").write_text(f"environment: node:{Path(estimator_python()).parents[1]}")
    run_wine_example(tmp_path / "model", timeout_s=600)
    # The ApplicationMaster tells YARN only after it has recorded the end.
    application = wait_until(lambda: own_application(cluster), lambda seen: seen["finalStatus"] != "UNDEFINED")

    assert (application["name"][:5], application["finalStatus"]) == ("wine-", "SUCCEEDED")


def test_a_task_has_its_files_queue_and_application_and_its_error_reaches_the_caller(cluster):
    def experiment_fn():
        seen = [Path(name).read_text() for name in ("near.txt", "far.txt")]
        raise KeyError(json.dumps([*seen, os.environ["SKEIN_APPLICATION_ID"]]))

    Path("words").write_text("red")
    remote = f"/user/alice/words-{os.urandom(4).hex()}"
    cluster.hdfs.write(remote, b"white")
    files = {"near.txt": "words", "far.txt": cluster.hdfs_url + remote}
    with pytest.raises(RunFailed) as raised:
        run_on_yarn(
            experiment_fn, {"chief": TaskSpec(512, 1)}, pyenv_zip_path=f"node:{sys.prefix}", files=files, queue="batch"
        )
    application = own_application(cluster)

    assert json.dumps(["red", "white", application["id"]]) in str(raised.value)
    assert application["queue"].endswith("batch")
