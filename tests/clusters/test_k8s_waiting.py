"""A job that waits says why, in the cluster's words and then in ours."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.clusters.k8s_cluster import NO_PYTHON_IMAGE, PYTHON_IMAGE
from tests.conformance.jobs import ends, wait_until, write_script
from tests.local.commands import cli, cli_json
from tfrun.backends.kubernetes.supervised.objects import end_of


def waiting(job, words):
    status = wait_until(job.status, lambda seen: seen.ended or (seen.cause and words in seen.cause.message))
    assert not status.ended
    return status


def test_no_room_is_told_while_following_and_frees_the_rest_at_the_start_timeout(k8s):
    options = ("-i", PYTHON_IMAGE, "--name", "big", "-w", "1", "--ps", "1", "--memory", "ps=900Gi")
    # The timeout also bounds the start of the supervisor's pod, which on a busy machine takes several seconds.
    told = cli(*options, "--start-timeout", "15s", write_script("print('started')"), code=1)

    assert told.stdout == ""
    assert "Waiting: 0/3 nodes are available: 3 Insufficient memory" in told.stderr
    assert "ps-0 had no machine: 0/3 nodes are available: 3 Insufficient memory" in told.stderr
    assert "lower --memory" in cli("why", "big").stdout
    assert {pod["status"]["phase"] for pod in k8s.objects("pods", "tfrun/part=tasks")} == {"Succeeded"}


@pytest.mark.thorough
def test_a_job_waits_for_a_missing_secret_and_claim_and_starts_when_they_come(k8s, jobs):
    source = "print(os.environ['TOKEN'], os.listdir('/data'))"
    job = jobs.start(source, workers=1, secret="keys", mount="pvc:data:/data:ro")

    status = waiting(job, 'persistentvolumeclaim "data" not found')
    assert (status.state, status.cause.kind, status.cause.task) == ("Pending", "unschedulable", "worker-0")
    assert status.advice.startswith("Create the claim data")
    (k8s.cluster.make_pvc(k8s.namespace, "data") / "part-0").touch()
    assert waiting(job, 'secret "keys" not found').advice.startswith("Create the Secret keys")
    assert 'secret "keys" not found' in cli("status").stdout
    k8s.kubectl("create", "secret", "generic", "keys", "--from-literal=TOKEN=abc")

    ends(job, "Succeeded")
    assert [line.text for line in job.logs()] == ["abc ['part-0']"]


def test_a_quota_is_named_and_a_waiting_job_can_be_cancelled(k8s, jobs):
    k8s.kubectl("create", "quota", "few", "--hard=pods=3")
    wait_until(lambda: k8s.objects("resourcequotas")[0].get("status", {}).get("used"))
    job = jobs.start("print('started')", workers=3)

    assert "quota has no room" in waiting(job, "exceeded quota: few").advice
    assert job.cancel().state == "Cancelled"
    # It is stopped, or else each pod that left made room for the next, which was released in turn.
    wait_until(lambda: end_of(k8s.objects("jobs", "tfrun/part=tasks")[0]))
    assert list(job.logs()) == []


def test_a_job_whose_supervisor_is_not_up_is_still_of_its_sweep_and_has_its_labels(k8s, jobs):
    settings = jobs.options(script=write_script("hold()"), args=["{k}"], workers=1, label="team=a")
    Path("sweep.json").write_text(json.dumps(settings))
    name = cli("sweep", "-d", "-f", "sweep.json", "--grid", "k=1,2").stdout.strip()
    k8s.kubectl("create", "quota", "none", "--hard=pods=0")
    k8s.kubectl("delete", "pods", "-l", "tfrun/part=supervisor", "--grace-period=1")

    assert sorted(trial["params"]["k"] for trial in cli_json("status", name)["trials"]) == ["1", "2"]
    assert len(cli_json("status", "--label", "team=a")) == 2
    cli("delete", name)
    assert k8s.objects("jobs") == []


@pytest.mark.parametrize(
    ("image", "words"),
    [("tfrun.test/python:nope", ["not found", "--pull-secret"]), (NO_PYTHON_IMAGE, ["no Python 3.8", "--no-agent"])],
)
def test_an_image_that_cannot_run_the_job_is_explained_and_nothing_is_left(k8s, image, words):
    told = cli("-d", "-i", image, write_script(""), code=3).stderr

    assert [word for word in words if word not in told] == []
    assert k8s.everything() == []


def test_a_queued_job_is_suspended_until_it_is_admitted(k8s, jobs):
    job = jobs.start("print('started')", chief=True, workers=2, queue="team-a")

    assert waiting(job, "queue team-a").state == "Suspended"
    (queued,) = k8s.objects("jobs", "kueue.x-k8s.io/queue-name=team-a")
    assert (queued["spec"]["suspend"], queued["spec"]["completions"]) == (True, 3)
    # This is all that Kueue does to admit a Job.
    k8s.kubectl("patch", "job", queued["metadata"]["name"], "-p", '{"spec": {"suspend": false}}')
    assert subprocess.run(["tfrun", "wait", job.name]).returncode == 0
