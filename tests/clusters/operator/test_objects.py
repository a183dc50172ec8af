"""What the operator makes and removes, on the real API server. The tests stand in for the kubelet."""

import json
import time
import urllib.request

import pytest

from tests.clusters.k8s_cluster import wait_for
from tests.clusters.operator.batch import annotated, own_status, pods_when, reasons, submitted, unplaced
from tests.clusters.operator.rig import JOB_LABEL, tfjob

OLD = "tfjobs.tensorflow.org"


def _old():
    pod = unplaced()["template"]
    entries = [{"template": pod}, {"tfReplicaType": "WORKER", "tfPort": 3333, "template": pod}, {"tfReplicaType": "PS"}]
    spec = {
        "replicaSpecs": entries,
        "tensorboard": {"logDir": "/logs"},
        "terminationPolicy": {"chief": {"replicaName": "WORKER", "replicaIndex": 0}},
    }
    return {"apiVersion": "tensorflow.org/v1alpha1", "kind": "TfJob", "metadata": {"name": "old"}, "spec": spec}


def _elsewhere():
    role = unplaced()
    role["template"]["metadata"] = {"namespace": "kube-system", "labels": {JOB_LABEL: "another"}}
    return tfjob("elsewhere", {"Worker": role})


JOBS = [
    tfjob("all", {"Worker": unplaced(2)}, successPolicy="AllWorkers", runPolicy={"cleanPodPolicy": "All"}),
    tfjob("running", {"Chief": unplaced(), "PS": unplaced()}, cleanPodPolicy="Running"),
    tfjob("brief", {"Worker": unplaced()}, runPolicy={"ttlSecondsAfterFinished": 1}),
    tfjob("queued", {"Worker": unplaced(2)}, runPolicy={"suspend": True}),
    tfjob("remote", {"Worker": unplaced()}, runPolicy={"managedBy": "kueue.x-k8s.io/multikueue"}),
    tfjob("elastic", {"Chief": unplaced(), "Worker": unplaced(2)}, enableDynamicWorker=True),
    tfjob("imageless", {"Worker": {"template": {"spec": {"containers": [{"name": "tensorflow"}]}}}}),
    tfjob("malformed", {"Worker": unplaced(volumeMounts=[{"name": "absent", "mountPath": "/data"}])}),
    tfjob("stray", {"Worker": unplaced(securityContext={"runAsUsr": 7})}),
    annotated(tfjob("slip", {"Worker": unplaced()}), start_timeout="soon"),
    _old(),
    _elsewhere(),
]


@pytest.fixture(scope="module")
def jobs(cluster, tmp_path_factory):
    with submitted(cluster, tmp_path_factory.mktemp("objects"), JOBS) as space:
        yield space


def _services(space, job):
    return sorted(each["metadata"]["name"] for each in space.objects("services", f"{JOB_LABEL}={job}"))


def _edit(space, job, **spec):
    space.kubectl("patch", "tfjobs.kubeflow.org", job, "--type=merge", "-p", json.dumps({"spec": spec}))


def _tf_config(pod):
    return json.loads(pod["spec"]["containers"][0]["env"][-1]["value"])


def test_all_workers_must_succeed_and_a_finished_one_never_runs_again(jobs):
    pods_when(jobs, "all", "worker-0", "worker-1")
    jobs.set_pod("all-worker-1", "Running")
    jobs.set_pod("all-worker-0", "Succeeded")
    counts = {"Worker": {"active": 1, "succeeded": 1}}
    wait_for("the counts", lambda: jobs.job("all")["status"]["replicaStatuses"] == counts)
    jobs.kubectl("delete", "pod", "all-worker-0")
    assert jobs.condition("all", "Running")

    jobs.set_pod("all-worker-1", "Succeeded")
    jobs.reaches("all", "Succeeded")
    wait_for("all to be cleaned", lambda: not jobs.pods("all") and not _services(jobs, "all"))
    assert jobs.operator.log().count("Created pod: all-worker-0") == 1


def test_cleaning_running_pods_keeps_the_finished_ones(jobs):
    pods_when(jobs, "running", "chief-0", "ps-0")
    jobs.set_pod("running-ps-0", "Running")
    jobs.set_pod("running-chief-0", "Succeeded")

    pods_when(jobs, "running", "chief-0")
    wait_for("the service of the ps to go", lambda: _services(jobs, "running") == ["running-chief-0"])


def test_a_job_is_deleted_when_its_time_to_live_is_over(jobs):
    pods_when(jobs, "brief", "worker-0")
    jobs.set_pod("brief-worker-0", "Succeeded")

    wait_for("it to go", lambda: not jobs.kubectl("get", "tfjobs.kubeflow.org", "brief", "--ignore-not-found"))


def test_a_suspended_job_has_nothing_and_resumes_from_its_current_templates(jobs):
    jobs.reaches("queued", "Suspended")
    assert not jobs.pods("queued")
    assert "startTime" not in jobs.job("queued")["status"]
    _edit(jobs, "queued", runPolicy={"suspend": False})
    pods_when(jobs, "queued", "worker-0", "worker-1")
    jobs.set_pod("queued-worker-0", "Running")
    jobs.reaches("queued", "Running")

    _edit(jobs, "queued", runPolicy={"suspend": True})
    wait_for("all to go", lambda: not jobs.pods("queued") and not _services(jobs, "queued"))
    assert jobs.job("queued")["status"]["replicaStatuses"] == {"Worker": {}}
    placed = {"Worker": {"template": {"spec": {"nodeSelector": {"flavor": "spot"}}}}}
    _edit(jobs, "queued", runPolicy={"suspend": False}, tfReplicaSpecs=placed)

    assert pods_when(jobs, "queued", "worker-0", "worker-1")["worker-0"]["spec"]["nodeSelector"] == {"flavor": "spot"}
    assert own_status(jobs, "queued")["restarts"] == 0
    reasons(jobs, "queued", "TFJobSuspended", "TFJobResumed")


def test_dynamic_workers_come_go_and_fail_without_ending_the_job(jobs):
    first = pods_when(jobs, "elastic", "chief-0", "worker-0", "worker-1")
    assert list(_tf_config(first["worker-1"])["cluster"]["worker"]) == ["1"]
    assert len(_tf_config(first["chief-0"])["cluster"]["worker"]) == 2

    _edit(jobs, "elastic", tfReplicaSpecs={"Worker": {"replicas": 3}})
    pods_when(jobs, "elastic", "chief-0", "worker-0", "worker-1", "worker-2")
    jobs.set_pod("elastic-worker-0", "Failed", 1)
    wait_for("the failure", lambda: jobs.job("elastic")["status"]["replicaStatuses"]["Worker"] == {"failed": 1})
    _edit(jobs, "elastic", tfReplicaSpecs={"Worker": {"replicas": 2}})
    last = pods_when(jobs, "elastic", "chief-0", "worker-0", "worker-1")
    assert last["worker-1"]["metadata"]["uid"] == first["worker-1"]["metadata"]["uid"]

    jobs.set_pod("elastic-chief-0", "Succeeded")
    jobs.reaches("elastic", "Succeeded")


@pytest.mark.parametrize(
    ("name", "words"),
    [("imageless", "has no image"), ("malformed", 'Not found: "absent"'), ("slip", "tfrun/start-timeout: 'soon'")],
)
def test_a_bad_job_fails_and_says_why(jobs, name, words):
    assert words in jobs.reaches(name, "Failed")["message"]
    assert not jobs.pods(name)


def test_a_field_that_pods_lack_is_named_and_left_out(jobs):
    pods_when(jobs, "stray", "worker-0")

    wait_for("the warning", lambda: any("runAsUsr" in event["message"] for event in jobs.events("stray")))


def test_a_template_cannot_choose_its_namespace_or_pass_for_another_job(jobs):
    assert pods_when(jobs, "elsewhere", "worker-0")["worker-0"]["metadata"]["namespace"] == jobs.name


def test_the_oldest_shape_gets_its_master_stock_ps_and_tensorboard(jobs):
    pods = pods_when(jobs, "old", "master-0", "worker-0", "ps-0")
    cluster = {"master": ["old-master-0:2222"], "ps": ["old-ps-0:2222"], "worker": ["old-worker-0:3333"]}
    assert _tf_config(pods["ps-0"])["cluster"] == cluster
    assert pods["ps-0"]["metadata"]["labels"]["job_type"] == "PS"
    (service,) = wait_for("TensorBoard", lambda: jobs.objects("services", "app=tensorboard"))
    (deployment,) = jobs.objects("deployments", "app=tensorboard")
    assert (service["spec"]["ports"][0]["port"], service["spec"]["ports"][0]["targetPort"]) == (80, 6006)
    assert deployment["spec"]["template"]["metadata"]["labels"] == service["spec"]["selector"]

    jobs.set_pod("old-worker-0", "Succeeded")
    jobs.reaches("old", "Succeeded", OLD)
    status = jobs.job("old", OLD)["status"]
    assert (status["phase"], status["state"]) == ("Done", "Succeeded")
    assert {"tf_replica_type": "WORKER", "state": "Succeeded", "ReplicasStates": {"Succeeded": 1}} in status[
        "replicaStatuses"
    ]


def test_a_job_that_kueue_manages_elsewhere_is_left_alone(jobs):
    pods_when(jobs, "elsewhere", "worker-0")

    assert "status" not in jobs.job("remote")
    assert not jobs.pods("remote")


def test_it_serves_health_and_metrics(jobs):
    jobs.reaches("slip", "Failed")
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    assert get(f"{jobs.operator.health_url}/readyz").status == 200
    metrics = get(jobs.operator.metrics_url).read().decode()
    assert f'training_operator_jobs_failed_total{{framework="tensorflow",job_namespace="{jobs.name}"}}' in metrics
    assert "tf_operator_is_leader 1.0" in metrics


def test_once_jobs_have_settled_it_writes_nothing(jobs):
    def writes():
        calls = jobs.cluster.api_calls(jobs.operator.user)
        return sum(call["verb"] not in ("get", "list", "watch") for call in calls)

    def is_quiet():
        before = writes()
        time.sleep(3)
        return 0 < before == writes()

    wait_for("the operator to stop writing", is_quiet)
