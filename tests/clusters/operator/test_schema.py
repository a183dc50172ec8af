"""What the CRDs take and refuse, with no operator."""

import json

import pytest
from ruamel.yaml import YAML

from tests.clusters.k8s_cluster import ClusterError
from tests.clusters.k8s_cluster.layout import REPO
from tests.clusters.operator.rig import TFJOBS, template, tfjob

PUBLISHED = REPO.parent / "shared/tfjobs"
POD = template("pass")
ONE = {"template": POD}


def refusal(space, *args, input=None):
    with pytest.raises(ClusterError) as raised:
        space.kubectl(*args, input=input)
    return str(raised.value).partition("\n")[2]


def test_a_bad_tfjob_is_refused_with_the_place_of_its_fault(space):
    listed = {"apiVersion": "mlkube.io/v1beta1", "kind": "TfJob", "metadata": {"name": "j"}}
    bad = {
        "Worker.replicas: Invalid value: -1": tfjob("j", {"Worker": {**ONE, "replicas": -1}}),
        "Worker.replicas in body must be of type integer": tfjob("j", {"Worker": {**ONE, "replicas": "2"}}),
        "Worker.restartPolicy": tfjob("j", {"Worker": {**ONE, "restartPolicy": "Sometimes"}}),
        "Worker.template.spec.containers": tfjob("j", {"Worker": {"template": {"spec": {"containers": []}}}}),
        "containers[0].image": tfjob("j", {"Worker": {"template": template("pass", image="")}}),
        "both Chief and Master": tfjob("j", {"Chief": ONE, "MASTER": ONE}),
        "nothing would train": tfjob("j", {"PS": ONE}),
        "with a letter first": tfjob("1st.try", {"Worker": ONE}),
        "too long": tfjob("j" * 54, {"Worker": {**ONE, "replicas": 11}}),
        "successPolicy": tfjob("j", {"Worker": ONE}, successPolicy="Most"),
        "spec.backoffLimit": tfjob("j", {"Worker": ONE}, backoffLimit=-1),
        "runPolicy.cleanPodPolicy": tfjob("j", {"Worker": ONE}, runPolicy={"cleanPodPolicy": "Some"}),
        "runPolicy.managedBy": tfjob("j", {"Worker": ONE}, runPolicy={"managedBy": "example.org/other"}),
        "replicaSpecs[0].tfPort": {**listed, "spec": {"replicaSpecs": [{**ONE, "tfPort": 70000}]}},
        "spec: Required": listed,
    }
    for words, manifest in bad.items():
        assert words in refusal(space, "create", "-f", "-", input=manifest)
    assert space.objects("alltfjobs") == []
    assert space.create(tfjob("j" * 54, {"Worker": {**ONE, "replicas": 10}}))


def test_the_manager_and_the_queue_are_fixed_and_templates_are_not(space):
    space.create(tfjob("j", {"Worker": ONE}, runPolicy={"suspend": True, "schedulingPolicy": {"queue": "a"}}))

    def patch(**spec):
        return "patch", TFJOBS, "j", "--type=merge", "-p", json.dumps({"spec": spec})

    assert "managedBy cannot be" in refusal(space, *patch(runPolicy={"managedBy": "kueue.x-k8s.io/multikueue"}))
    assert "queue cannot be" in refusal(space, *patch(runPolicy={"schedulingPolicy": {"queue": "b"}}))
    placed = {"Worker": {"template": {"spec": {"nodeSelector": {"pool": "gpu"}}}}}
    space.kubectl(*patch(runPolicy={"suspend": False}, tfReplicaSpecs=placed))
    assert space.job("j")["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["nodeSelector"] == {"pool": "gpu"}


def test_one_stored_form_keeps_every_key_of_an_old_shape(space):
    spec = {"ReplicaSpecs": [{"TfPort": 2000, "Template": POD}], "tensorBoard": {"logDir": "/logs"}}
    space.create({"apiVersion": "kubeflow.org/v1alpha1", "kind": "TFJob", "metadata": {"name": "old"}, "spec": spec})

    assert space.job("old", "tfjobs.v1.kubeflow.org")["spec"] == {**spec, "runPolicy": {}, "tfReplicaSpecs": {}}
    assert space.kubectl("get", "tfjobs").split()[:4] == ["NAME", "STATE", "AGE", "old"]


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published manifests are not in the repository")
def test_published_manifests_are_accepted(space):
    # Not YAML, another API group, and three with an unfilled name.
    unusable = ("v1beta1-07", "other-", "v1beta1-04", "v1beta2-04", "v1beta2-05")
    jobs = []
    for path in sorted(PUBLISHED.glob("*.yaml")):
        for document in () if path.name.startswith(unusable) else YAML(typ="base").load_all(path):
            if document and document["kind"].lower() == "tfjob":
                jobs.append(path)
    assert len(jobs) > 50
    # One call, as written but for the namespace. kubectl goes on after a refusal, and names each.
    lines = [line for path in jobs for line in ["---", *path.read_text().splitlines()]]
    text = "\n".join(line for line in lines if not line.strip().startswith(("namespace:", '"namespace":')))
    accepted = space.kubectl("create", "--dry-run=server", "--output=name", "-f", "-", input=text).split()
    assert sum("tfjob." in name for name in accepted) == len(jobs)
