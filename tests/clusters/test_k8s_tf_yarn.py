"""TFRUN_BACKEND sends a tf-yarn program to Kubernetes."""

import sys
from pathlib import Path

from tf_yarn import cluster
from tf_yarn.tensorflow import TaskSpec, run_on_yarn

import tfrun
from tests.clusters.k8s_cluster import PYTHON_IMAGE
from tests.conformance.jobs import texts


def test_a_function_runs_with_its_files_in_an_image_without_tf_yarn(k8s):
    def experiment_fn():
        print(cluster.get_task(), Path("data/words.txt").read_text(), Path("words").exists())
        sys.exit(0)

    Path("tfrun.yaml").write_text(f"image: {PYTHON_IMAGE}")
    Path("words").write_text("red wine")
    metrics = run_on_yarn(experiment_fn, {"chief": TaskSpec(256, 1)}, files={"data/words.txt": "words"})
    (status,) = tfrun.jobs()

    assert status.backend == "kubernetes"
    assert "chief:0 red wine False" in texts(tfrun.get(status.name))
    assert metrics.container_duration["chief", 0].total_seconds() > 0
