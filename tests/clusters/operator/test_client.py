"""Kubeflow's own Python client, unmodified, as a user with `edit`."""

import json
import os
from pathlib import Path

from tests.clusters.k8s_cluster import PYTHON_IMAGE, wait_for
from tests.clusters.k8s_cluster.commands import run
from tests.clusters.k8s_cluster.layout import TRAINING_CLIENT
from tests.clusters.operator.rig import template


def test_it_creates_awaits_reads_lists_and_deletes_a_job(space, operator):
    # One job that the client cannot parse would break its list of the whole namespace.
    old = {"apiVersion": "kubeflow.org/v1alpha1", "kind": "TFJob", "metadata": {"name": "old"}}
    space.create({**old, "spec": {"replicaSpecs": [{"template": template("pass")}]}})
    space.reaches("old", "Succeeded")

    script = Path(__file__).with_name("training_client.py")
    seen = json.loads(run(TRAINING_CLIENT / "bin/python", script, space.name, PYTHON_IMAGE, env=dict(os.environ)))

    assert (seen["version"], seen["succeeded"], seen["chiefs"]) == ("1.9.4", True, 1)
    assert seen["pods"] == ["from-python-chief-0", "from-python-worker-0"]
    assert list(seen["logs"]) == ["from-python-chief-0"] and "trained as chief" in seen["logs"]["from-python-chief-0"]
    assert any("from-python-chief-0" in line for line in seen["events"]["tfjob/from-python"])
    assert seen["listed"] == ["from-python", "old"]
    wait_for("the job's pods to go", lambda: not space.pods("from-python"))
