"""How TFJobs restart and end, with pods that really run."""

import time

import pytest

from tests.clusters.k8s_cluster import wait_for
from tests.clusters.operator.batch import annotated, own_status, pods_when, reasons, shell, submitted
from tests.clusters.operator.rig import template, tfjob
from tfrun.kube.tfjobs import status_of

FOREVER = "echo up; sleep 600"
HELD = "until [ -e /tmp/go ]; do sleep 1; done"
LOOKS_UP_PS = """
    import json, os, socket
    socket.gethostbyname(json.loads(os.environ["TF_CONFIG"])["cluster"]["ps"][0].partition(":")[0])
"""
FIRST_ONLY = 'echo "attempt $ATTEMPT"; [ "$ATTEMPT" != 1 ] || exit {}'


def _with_sidecar(name, script, **choices):
    role = shell("true")
    containers = role["template"]["spec"]["containers"]
    containers.append({**shell(script)["template"]["spec"]["containers"][0], "name": "sidecar"})
    return annotated(tfjob(name, {"Worker": role}), **choices)


def _in_place():
    role = shell("[ -e /kept/ran ] || { touch /kept/ran; exit 3; }", restart="OnFailure")
    spec = role["template"]["spec"]
    spec["volumes"] = [{"name": "kept", "emptyDir": {}}]
    spec["containers"][0]["volumeMounts"] = [{"name": "kept", "mountPath": "/kept"}]
    return tfjob("in-place", {"Worker": role})


JOBS = [
    tfjob("served", {"Chief": shell(f'echo "$TF_CONFIG"; {HELD}'), "PS": shell(FOREVER)}),
    tfjob("raises", {"Worker": {"template": template("raise ValueError('no label column')")}}),
    tfjob("retried", {"Worker": shell(FIRST_ONLY.format(137), restart="ExitCode")}),
    tfjob("permanent", {"Worker": shell("exit 3", restart="ExitCode")}),
    tfjob("backoff", {"Worker": shell("exit 143", restart="ExitCode")}, runPolicy={"backoffLimit": 1}),
    _in_place(),
    tfjob("crash-loop", {"Worker": shell("exit 3", restart="OnFailure")}, runPolicy={"backoffLimit": 1}),
    tfjob("deadline", {"Worker": shell(FOREVER)}, activeDeadlineSeconds=5),
    tfjob("evicted", {"Worker": shell('[ "$ATTEMPT" != 1 ] || sleep 600')}, runPolicy={"backoffLimit": 0}),
    annotated(
        tfjob("group", {"Chief": shell('[ "$ATTEMPT" != 1 ] || sleep 600'), "Worker": shell(FOREVER)}),
        group_restart="true",
        linger="0",
    ),
    _with_sidecar("collector", "sleep 4; echo collected"),
    _with_sidecar("proxy", FOREVER, sidecar_grace="2s"),
    annotated(
        tfjob("no-image", {"Chief": shell(FOREVER), "Worker": shell("true", image="tfrun.test/absent:1")}),
        start_timeout="40s",
    ),
    annotated(
        tfjob("peers", {"Chief": {"template": template(LOOKS_UP_PS)}, "PS": shell(FOREVER)}),
        shared_service="true",
        wait_for_peers="true",
    ),
]


@pytest.fixture(scope="module")
def jobs(cluster, tmp_path_factory):
    with submitted(cluster, tmp_path_factory.mktemp("outcomes"), JOBS) as space:
        yield space


def test_a_disrupted_pod_is_replaced_outside_the_budget(jobs):
    pods_when(jobs, "evicted", "worker-0", phase="Running")
    jobs.reaches("evicted", "Running")
    jobs.kubectl("delete", "pod", "evicted-worker-0", "--wait=false")

    jobs.reaches("evicted", "Succeeded")
    (restart,) = status_of(jobs.job("evicted"), time.time()).history
    assert (restart.cause.kind, restart.counted) == ("preempted", False)


def test_a_group_restart_replaces_every_pod_once_all_have_gone(jobs):
    pods_when(jobs, "group", "chief-0", "worker-0", phase="Running")
    jobs.reaches("group", "Running")
    jobs.kubectl("delete", "pod", "group-worker-0", "--wait=false")

    jobs.reaches("group", "Succeeded")
    assert own_status(jobs, "group")["restarts"] == 1
    said = jobs.operator.log()
    assert said.rindex("Deleted pod: group-chief-0") < said.rindex("Created pod: group-worker-0")
    assert said.count("Created pod: group-chief-0") == said.count("Created pod: group-worker-0") == 2


def test_the_chief_decides_and_the_ps_is_stopped_with_its_log_kept(jobs):
    # A ps that had not started by the chief's end would be stopped with no log.
    pods_when(jobs, "served", "chief-0", "ps-0", phase="Running")
    jobs.kubectl("exec", "served-chief-0", "--", "touch", "/tmp/go")

    jobs.reaches("served", "Succeeded")

    hosts = [f'"{role}":["served-{role}-0.{jobs.name}.svc:2222"]' for role in ("chief", "ps")]
    config = f'{{"cluster":{{{",".join(hosts)}}},"task":{{"type":"chief","index":0}},"environment":"cloud"}}'
    assert jobs.kubectl("logs", "served-chief-0").strip() == config
    wait_for("the ps to stop", lambda: jobs.pods("served")["served-ps-0"]["status"]["phase"] == "Failed")
    status = jobs.job("served")["status"]
    assert status["conditions"][-1]["type"] == "Succeeded"
    assert status["replicaStatuses"] == {"Chief": {"succeeded": 1}, "PS": {"succeeded": 1}}
    assert jobs.kubectl("logs", "served-ps-0").strip() == "up"
    reasons(jobs, "served", "SuccessfulCreateService", "SuccessfulCreatePod", "ExitedWithCode", "TFJobSucceeded")


def test_an_exception_is_named_in_the_condition(jobs):
    failed = jobs.reaches("raises", "Failed")

    assert failed["reason"] == "TFJobFailed"
    assert "worker-0: ValueError: no label column" in failed["message"]
    assert "Traceback" in status_of(jobs.job("raises"), time.time()).cause.traceback


def test_exit_code_retries_a_signal_in_a_new_pod(jobs):
    jobs.reaches("retried", "Succeeded")

    assert jobs.kubectl("logs", "retried-worker-0").strip() == "attempt 2"
    reasons(jobs, "retried", "TFJobRestarting", "SuccessfulDeletePod")


def test_exit_code_does_not_retry_an_error(jobs):
    assert "exited with code 3" in jobs.reaches("permanent", "Failed")["message"]
    assert own_status(jobs, "permanent")["restarts"] == 0


@pytest.mark.parametrize("name", ["backoff", "crash-loop"])
def test_the_backoff_limit_counts_new_pods_and_restarts_by_the_kubelet(jobs, name):
    assert jobs.reaches(name, "Failed")["reason"] == "BackoffLimitExceeded"
    assert own_status(jobs, name)["restarts"] == 1
    pods_when(jobs, name, "worker-0", phase="Failed")


def test_on_failure_restarts_the_container_in_its_pod(jobs):
    jobs.reaches("in-place", "Succeeded")

    pod = pods_when(jobs, "in-place", "worker-0", attempt=1)["worker-0"]
    assert pod["status"]["containerStatuses"][0]["restartCount"] == own_status(jobs, "in-place")["restarts"] == 1


def test_the_deadline_is_a_timer(jobs):
    failed = jobs.reaches("deadline", "Failed")

    assert failed["reason"] == "DeadlineExceeded"
    assert "activeDeadlineSeconds of 5s" in failed["message"]


def test_a_sidecar_may_finish_but_cannot_hold_the_job(jobs):
    jobs.reaches("collector", "Succeeded")
    assert jobs.kubectl("logs", "collector-worker-0", "-c", "sidecar").strip() == "collected"

    jobs.reaches("proxy", "Succeeded")
    pods_when(jobs, "proxy", "worker-0", phase="Failed")


def test_one_service_and_a_wait_for_peers_let_names_resolve_at_once(jobs):
    jobs.reaches("peers", "Succeeded")

    assert "cannot wait" not in jobs.kubectl("logs", "peers-chief-0", "-c", "tfrun-peers")
    services = jobs.objects("services", "training.kubeflow.org/job-name=peers")
    assert [each["metadata"]["name"] for each in services] == ["peers"]


def test_the_start_deadline_frees_the_others_and_names_the_cause(jobs):
    failed = jobs.reaches("no-image", "Failed")

    assert failed["reason"] == "StartDeadlineExceeded"
    assert "tfrun.test/absent:1" in failed["message"]
    assert "--" not in failed["message"]
    pods_when(jobs, "no-image", "chief-0", "worker-0", phase="Failed")
