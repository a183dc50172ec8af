"""The `tfrun` verbs on TFJobs that were made with kubectl, as a user with `edit`."""

import json
import subprocess

import tfrun
from tests.clusters.operator.rig import template, tfjob
from tests.conformance.jobs import wait_for_line, wait_until
from tests.local.commands import cli, cli_json, in_background

WAITS = template("import time\ndef nap():\n    print('napping')\n    time.sleep(600)\nnap()")
RAISES = template("""
    import json, os, time
    if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 0:
        time.sleep(600)
    print("reading")
    raise ValueError("no label column")
""")


def annotated(manifest, **annotations):
    manifest["metadata"]["annotations"] = {f"tfrun/{key}": value for key, value in annotations.items()}
    return manifest


def test_a_failed_job_is_listed_explained_and_deleted(space, start_operator):
    space.create(tfjob("broken", {"Worker": {"replicas": 2, "template": RAISES}}))
    unseen = cli_json("status", "broken")
    assert (unseen["state"], [task["name"] for task in unseen["tasks"]]) == ("Pending", ["worker-0", "worker-1"])
    assert "no operator" in cli("why", "broken").stdout

    with in_background("logs", "-f", "broken", stdout=subprocess.PIPE) as follower:
        start_operator()
        assert cli_json("wait", "broken", code=1)["cause"]["task"] == "worker-1"
        assert follower.stdout.read().count("[worker-1] reading\n") == 1

    assert "worker-1 raised ValueError" in cli("why", "broken").stdout
    assert "ValueError: no label column" in cli("logs", "broken", "worker-1").stdout
    assert [(job["name"], job["state"]) for job in cli_json("status")] == [("broken", "Failed")]
    assert "holds no outputs" in cli("fetch", "broken", code=2).stderr

    cli("delete", "broken")
    assert (space.objects("alltfjobs"), space.pods("broken")) == ([], {})
    assert "broken" in cli("status", "broken", code=2).stderr


def test_cancel_stops_an_old_job_and_keeps_its_log(space, operator):
    old = {"apiVersion": "mlkube.io/v1beta1", "kind": "TfJob", "metadata": {"name": "old"}}
    space.create({**old, "spec": {"replicaSpecs": [{"template": WAITS}]}})
    job = tfrun.get("old")
    wait_for_line(job, "napping", "master-0")
    wait_until(job.status, lambda status: status.state == "Running")
    assert cli("exec", "old", "master-0", "--", "hostname").stdout == "old-master-0\n"
    assert "tfrun/agent" in cli("stacks", "old", code=2).stderr

    for _ in range(2):
        assert cli_json("cancel", "old")["state"] == "Cancelled"

    wait_until(lambda: space.pods("old")["old-master-0"]["status"]["phase"], lambda phase: phase != "Running")
    assert [line.text for line in job.logs()] == ["napping"]
    cli("wait", "old", code=130)


def test_logs_tell_attempts_apart_and_name_what_is_lost(space, operator):
    twice = template("""
        import os, time
        again = os.path.exists("/kept/ran")
        open("/kept/ran", "w").close()
        print("second" if again else "first")
        time.sleep(600 * again)
        raise SystemExit(1)
    """)
    twice["spec"]["volumes"] = [{"name": "kept", "emptyDir": {}}]
    twice["spec"]["containers"][0]["volumeMounts"] = [{"name": "kept", "mountPath": "/kept"}]
    space.create(tfjob("in-place", {"Worker": {"restartPolicy": "OnFailure", "template": twice}}))
    space.create(tfjob("replaced", {"Worker": {"restartPolicy": "ExitCode", "template": WAITS}}))
    replaced = tfrun.get("replaced")
    followed = ((line.attempt, line.text) for line in replaced.logs(follow=True))
    assert next(followed) == (1, "napping")
    space.cluster.kill_container(space.name, "replaced-worker-0")

    assert next(followed) == (2, "napping")
    replaced.cancel()
    assert list(followed) == []
    assert [(line.attempt, "missing" in line.text) for line in replaced.logs()] == [(1, True), (2, False)]
    in_place = tfrun.get("in-place")
    wait_for_line(in_place, "second", "worker-0", attempt=2)
    wait_until(in_place.status, lambda status: status.restarts == 1)
    assert [(line.attempt, line.text) for line in in_place.logs()] == [(1, "first"), (2, "second")]


def test_a_job_with_agents_has_stacks_and_the_log_of_every_attempt(space, operator):
    pod = template("""
        import os, signal, time
        def nap():
            print("napping")
            time.sleep(600)
        if os.environ["TFRUN_ATTEMPT"] == "1":
            print("crashing")
            os.kill(os.getpid(), signal.SIGKILL)
        nap()
    """)
    space.create(annotated(tfjob("inside", {"Worker": {"restartPolicy": "ExitCode", "template": pod}}), agent="true"))
    with in_background("logs", "-f", "-o", "json", "inside", stdout=subprocess.PIPE) as follower:
        job = tfrun.get("inside")
        wait_for_line(job, "napping", "worker-0", attempt=2)
        wait_until(job.status, lambda status: (status.state, status.restarts) == ("Running", 1))
        assert " nap" in cli("stacks", "inside").stdout
        assert cli("exec", "inside", "worker-0", "--", "printenv", "TFRUN_ATTEMPT").stdout == "2\n"
        assert job.cancel().state == "Cancelled"
        followed = [json.loads(line) for line in follower.stdout]

    expected = [(1, "crashing"), (2, "napping")]
    assert [(line["attempt"], line["text"]) for line in followed] == expected
    assert [(line.attempt, line.text) for line in job.logs()] == expected
    job.delete()
    assert space.objects("pods") == []
