"""The examples on real TensorFlow in real pods."""

import json
import subprocess
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import copy_example, describe, ends, texts, wait_until
from tests.local.commands import cli, in_background

pytestmark = pytest.mark.tensorflow


def test_digits_trains_on_through_a_killed_client_and_a_deleted_pod(k8s):
    # The pod is killed with no goodbye, since TensorFlow swallows SIGTERM. The restart must not wait for a timeout.
    options = ["--name", "digits", "-w", "2", "--store", "pvc://store/runs", "--lost-timeout", "1h"]
    assert k8s.store.is_dir()
    with in_background(*options, copy_example("digits_keras.py"), "--epochs", "60", stdout=subprocess.PIPE) as client:
        assert any("epoch 3/60" in line for line in client.stdout)
        client.kill()
    job = tfrun.get("digits")
    k8s.kubectl("delete", "pod", k8s.pod(job, "worker-1"), "--grace-period=1", "--wait=false")

    cli("wait", "digits")
    status = ends(job, "Succeeded", restarts=1)
    assert status.history[0].cause.kind == "preempted"
    resumed = [int(text.split()[-1]) for text in texts(job, "worker-0", attempt=2) if text.startswith("resuming at")]
    assert resumed and resumed[0] > 3, describe(job)

    cli("fetch", "digits", "model")
    assert json.loads(Path("model/metrics.json").read_text())["test_accuracy"] >= 0.95
    assert Path("model/model.keras").read_bytes() == (k8s.store / "runs/digits/outputs/model.keras").read_bytes()
    wait_until(lambda: k8s.leftovers(job), lambda left: not left)


@pytest.mark.thorough
def test_parameter_servers_find_each_other_by_name(k8s, jobs):
    script = copy_example("digits_parameter_server.py")
    job = jobs.submit(tensorflow=True, shared_outputs=True, script=script, workers=1, ps=1, chief=True, evaluator=True)

    ends(job, "Succeeded")
    assert json.loads((job.fetch("out") / "metrics.json").read_text())["test_accuracy"] >= 0.9
