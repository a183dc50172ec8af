"""What the chart renders, and that the plain manifests are the same."""

import json
import os

import pytest
from ruamel.yaml import YAML

from tests.clusters.k8s_cluster import ClusterError, wait_for
from tests.clusters.k8s_cluster.commands import run
from tests.clusters.k8s_cluster.layout import REPO
from tests.clusters.operator.rig import CHART, helm, template, tfjob
from tests.clusters.operator.running import render


def documents(text):
    return [each for each in YAML(typ="safe").load_all(text) if each]


def rendered(**values):
    return documents(render("ops", **{"crds.install": "false", **values}))


def only(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def test_the_plain_manifests_are_in_step_with_the_chart(tmp_path):
    run(REPO / "deploy/render.sh", tmp_path, env=dict(os.environ))
    for name in ("crds.yaml", "operator.yaml"):
        kept, fresh = (documents((folder / name).read_text()) for folder in (REPO / "deploy", tmp_path))
        assert sorted(kept, key=json.dumps) == sorted(fresh, key=json.dumps), "Run deploy/render.sh"


def test_bad_values_are_refused():
    with pytest.raises(ClusterError, match="Build one from the Dockerfile"):
        helm("template", CHART)
    for values, words in (({"cloud": "aws"}, "gke"), ({"watchNamespaces": "a"}, "watchNamespaces")):
        with pytest.raises(ClusterError, match=f"(?s)schema.*{words}"):
            rendered(**values)


def test_watching_one_namespace_takes_no_right_outside_it():
    objects = rendered(watchNamespace="team", allowAgents="false", **{"rbac.userRoles": "false"})

    assert {each["metadata"].get("namespace") for each in objects} == {"ops", "team"}
    rules = [rule for each in objects for rule in each.get("rules", ())]
    assert not {"*", "secrets"} & {word for rule in rules for words in rule.values() for word in words}


def test_a_configmap_of_ones_own_wins_over_the_cloud():
    objects = rendered(cloud="gke", **{"config.configmap": "mine", "config.file": "gpus.yaml"})

    pod = only("Deployment", objects)["spec"]["template"]["spec"]
    assert pod["volumes"][0]["configMap"]["name"] == "mine"
    assert "--controller_config_file=/etc/config/gpus.yaml" in pod["containers"][0]["args"]
    assert "ConfigMap" not in {each["kind"] for each in objects}


@pytest.mark.parametrize(
    ("cloud", "folder"), [("gke", "/home/kubernetes/bin/nvidia/lib"), ("azure", "/usr/lib/nvidia-384")]
)
def test_a_clouds_libraries_reach_a_pod_that_asks_for_a_gpu(space, start_operator, tmp_path, cloud, folder):
    (text,) = only("ConfigMap", rendered(cloud=cloud))["data"].values()
    (tmp_path / "config.yaml").write_text(text)
    start_operator("--controller_config_file", str(tmp_path / "config.yaml"))
    pod = template("pass", resources={"limits": {"alpha.kubernetes.io/nvidia-gpu": 1}})
    pod["spec"]["schedulerName"] = "nobody"
    space.create(tfjob("gpu", {"Worker": {"template": pod}}))

    spec = wait_for("the pod", lambda: space.pods("gpu"))["gpu-worker-0"]["spec"]
    (volume,) = (each["name"] for each in spec["volumes"] if each.get("hostPath", {}).get("path") == folder)
    assert {"name": volume, "mountPath": "/usr/local/nvidia/lib64"} in spec["containers"][0]["volumeMounts"]
