"""PodGroups, against stand-in CRDs: neither Volcano nor scheduler-plugins runs here."""

import json

from tests.clusters.k8s_cluster import wait_for
from tests.clusters.operator.batch import own_status, pods_when, unplaced
from tests.clusters.operator.rig import tfjob


def _install_crd(cluster, group, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "podgroups", "kind": "PodGroup"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    metadata = {"name": f"podgroups.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata}
    cluster.kubectl("apply", "--server-side", "-f", "-", input={**crd, "spec": spec})
    wait_for("the CRD", lambda: cluster.kubectl("wait", "--for=condition=Established", "crd", metadata["name"]))
    return metadata["name"]


def test_volcano_admits_the_group_before_any_pod_is_made(space, start_operator):
    groups = _install_crd(space.cluster, "scheduling.volcano.sh", "v1beta1")
    workers = unplaced(2, resources={"requests": {"cpu": "250m"}, "limits": {"cpu": "1", "memory": "1Ki"}})
    space.create(tfjob("gang", {"Worker": workers}, runPolicy={"schedulingPolicy": {"queue": "research"}}))
    start_operator("--gang-scheduler-name", "volcano")

    wait_for("the wait to be told", lambda: "not admitted" in own_status(space, "gang").get("detail", ""))
    needs = {"cpu": "0.5", "memory": "2048"}
    assert space.job("gang", groups)["spec"] == {"minMember": 2, "minResources": needs, "queue": "research"}
    assert not space.pods("gang")

    space.kubectl("patch", groups, "gang", "--type=merge", "-p", json.dumps({"status": {"phase": "Inqueue"}}))
    pod = pods_when(space, "gang", "worker-0", "worker-1")["worker-0"]
    assert pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == "gang"
    space.set_pod("gang-worker-0", "Failed", 1)
    wait_for("the group to go", lambda: not space.objects(groups))


def test_scheduler_plugins_get_their_group_and_the_pods_at_once(space, start_operator):
    groups = _install_crd(space.cluster, "scheduling.x-k8s.io", "v1alpha1")
    workers = unplaced(2)
    del workers["template"]["spec"]["schedulerName"]
    policy = {"schedulingPolicy": {"minAvailable": 1, "scheduleTimeoutSeconds": 60}}
    space.create(tfjob("gang", {"Worker": workers}, runPolicy=policy))
    start_operator("--gang-scheduler-name", "coscheduler")

    pod = pods_when(space, "gang", "worker-0", "worker-1")["worker-1"]
    assert pod["spec"]["schedulerName"] == "coscheduler"
    assert pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == "gang"
    assert space.job("gang", groups)["spec"] == {"minMember": 1, "scheduleTimeoutSeconds": 60}
