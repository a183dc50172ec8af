"""Installing the operator's image into a cluster that has none, and into one that has Kubeflow's."""

import contextlib
import json

import pytest

from tests.clusters.k8s_cluster import ClusterError, wait_for
from tests.clusters.k8s_cluster.layout import REPO
from tests.clusters.operator.image import operator_image
from tests.clusters.operator.rig import CHART, CRDS, JOB_LABEL, TFJOBS, Space, helm, template, tfjob
from tests.local.commands import cli

pytestmark = pytest.mark.alone

HELD = template("""
    import os, time
    while not os.path.exists("/tmp/go"):
        time.sleep(0.1)
""")


@pytest.fixture
def home(bare_cluster):
    """The operator's own namespace, which enforces `restricted`."""
    with contextlib.closing(Space(bare_cluster, restricted=True)) as own:
        yield own
        # pytest shows this only if the test has failed.
        print(own.kubectl("get", "pods,events"))
        with contextlib.suppress(ClusterError):
            print(own.kubectl("logs", "--selector=app.kubernetes.io/name=tfrun-operator", "--prefix", "--tail=30"))
        helm("uninstall", "tfrun", "-n", own.name, "--ignore-not-found")
        gone(own)


def gone(space):
    """No operator that watches every namespace may outlive its test."""
    wait_for("the operator to stop", lambda: not space.objects("pods", "app.kubernetes.io/name=tfrun-operator"))


def install(home, *flags):
    return helm("install", "tfrun", CHART, "-n", home.name, f"--set=image={operator_image()}", *flags)


def release(space, pod):
    space.kubectl("exec", pod, "--", "touch", "/tmp/go")


@pytest.mark.thorough
def test_the_chart_installs_passes_its_test_twice_and_outlives_its_leader(home, space):
    install(home, "--wait", "--set=extraArgs={--lease-duration=8s}")
    for _ in range(2):
        assert "Succeeded" in helm("test", "tfrun", "-n", home.name)
    assert home.objects(TFJOBS) == []

    a_job_gets_agents(space)
    the_standby_finishes_a_job(home, space)

    helm("uninstall", "tfrun", "-n", home.name)
    assert space.condition("held", "Succeeded")


def a_job_gets_agents(space):
    """Their code comes out of the operator's image."""
    manifest = tfjob("agents", {"Worker": {"template": template("import os; print(os.environ['TFRUN_TASK'])")}})
    manifest["metadata"]["annotations"] = {"tfrun/agent": "true"}
    space.create(manifest)
    space.reaches("agents", "Succeeded")
    assert cli("logs", "agents").stdout == "[worker-0] worker-0\n"


def the_standby_finishes_a_job(home, space):
    def leader():
        return home.job("tfrun-operator", "lease")["spec"]["holderIdentity"].partition("_")[0]

    space.create(tfjob("held", {"Worker": {"template": HELD}}))
    space.reaches("held", "Running")
    first, pod = leader(), space.pods("held")["held-worker-0"]["metadata"]["uid"]
    (standby,) = {each["metadata"]["name"] for each in home.objects("pods", "app.kubernetes.io/name")} - {first}
    # Or a new pod might win the election.
    home.kubectl("create", "quota", "no-more", "--hard=pods=0")
    home.cluster.kill_container(home.name, first)
    home.kubectl("delete", "pod", first, "--force", "--grace-period=0")
    release(space, "held-worker-0")

    space.reaches("held", "Succeeded")
    assert leader() == standby
    assert [each["metadata"]["uid"] for each in space.pods("held").values()] == [pod]


def test_the_chart_refuses_while_kubeflows_operator_serves_tfjobs(home, space):
    container = {"name": "manager", "image": "tfrun.test/kubeflow/training-operator:v1", "args": []}
    labels = {"app": "upstream"}
    pod = {"metadata": {"labels": labels}, "spec": {"schedulerName": "nobody", "containers": [container]}}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "upstream"}}
    deployment = {**head, "spec": {"selector": {"matchLabels": labels}, "template": pod}}
    space.kubectl("apply", "-f", "-", input=deployment)

    with pytest.raises(ClusterError, match=f"{space.name}/upstream is Kubeflow's operator"):
        install(home)

    assert (home.objects("deployments"), home.objects("crds", "tfrun/crd")) == ([], [])
    container["args"] = ["--enable-scheme=pytorchjob"]
    space.kubectl("apply", "-f", "-", input=deployment)
    assert "kind: Deployment" in install(home, "--dry-run=server")


def test_kubeflows_crd_is_left_alone_until_it_is_replaced_and_then_its_running_job_is_finished(home, space):
    crd = upstream_crd(space)
    pod = job_as_upstream_runs_it(space, "moved")
    before = space.job("moved")

    with pytest.raises(ClusterError, match=f"{TFJOBS} belongs to another operator"):
        install(home)
    with pytest.raises(ClusterError, match="AlreadyExists"):
        space.cluster.kubectl("create", "-f", CRDS)
    manifest = (REPO / "deploy/operator.yaml").read_text().replace("registry.example/tfrun:0.1.0", operator_image())
    space.cluster.kubectl("apply", "-f", "-", input=manifest)
    try:
        old = {"apiVersion": "mlkube.io/v1beta1", "kind": "TfJob", "metadata": {"name": "old"}}
        wait_for(
            "the other CRDs", lambda: space.create({**old, "spec": {"replicaSpecs": [{"template": template("")}]}})
        )
        space.reaches("old", "Succeeded", "tfjobs.mlkube.io")
        assert (space.job(TFJOBS, "crd")["spec"], space.job("moved")) == (crd["spec"], before)
        assert json.loads(cli("status", "-o", "json", "moved").stdout)["tasks"][0]["state"] == "Running"
        assert "another operator" in cli("cancel", "moved", code=3).stderr

        space.cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", CRDS)
        wait_for("the job to be taken up", lambda: "tfrun" in space.job("moved")["status"])
        release(space, "moved-worker-0")

        space.reaches("moved", "Succeeded")
        assert [each["metadata"]["uid"] for each in space.pods("moved").values()] == [pod]
    finally:
        space.cluster.kubectl("delete", "-f", "-", input=manifest)


def upstream_crd(space):
    """Like Kubeflow's, it has v1 alone, and prunes what it does not know of a status."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    known = {"conditions": {"type": "array", "items": anything}, "startTime": {"type": "string"}}
    schema = {"type": "object", "properties": {"spec": anything, "status": {"type": "object", "properties": known}}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "TFJob", "plural": "tfjobs"},
        "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    space.create({**head, "metadata": {"name": TFJOBS}, "spec": spec})
    return space.job(TFJOBS, "crd")


def job_as_upstream_runs_it(space, name):
    """Return the uid of its one pod."""
    wait_for("the CRD", lambda: space.create(tfjob(name, {"Worker": {"template": HELD}})))
    metadata = space.job(name)["metadata"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": name, "uid": metadata["uid"], "controller": True}
    marks = {"operator-name": "tfjob-controller", "replica-type": "worker", "replica-index": "0", "job-role": "master"}
    labels = {JOB_LABEL: name, **{f"training.kubeflow.org/{key}": value for key, value in marks.items()}}
    own = {"name": f"{name}-worker-0", "labels": labels, "ownerReferences": [owner]}
    space.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": {**HELD["spec"], "restartPolicy": "Never"}}
    )
    space.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod", own["name"])
    began = metadata["creationTimestamp"]
    conditions = [
        {"type": state, "status": "True", "reason": f"TFJob{state}", "message": "", "lastTransitionTime": began}
        for state in ("Created", "Running")
    ]
    status = json.dumps({"status": {"conditions": conditions, "startTime": began}})
    space.kubectl("patch", TFJOBS, name, "--subresource=status", "--type=merge", "-p", status)
    return space.job(own["name"], "pod")["metadata"]["uid"]
