"""`--no-agent` on the real cluster, as a user who has only `edit` in a restricted namespace."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.clusters.k8s_cluster import NO_PYTHON_IMAGE, PYTHON_IMAGE, wait_for
from tests.clusters.plain_user import new_user
from tests.local.commands import in_background
from tfrun.backends.kubernetes.plain import job as plain
from tfrun.kube.client import Kube, Unreachable

PLAIN = ("-b", "k8s", "--no-agent", "--name", "job")
SHELL = (*PLAIN, "-i", NO_PYTHON_IMAGE, "-w", "2")
SLEEP = ("--", "sh", "-c", "echo up; sleep 600")
PEERS = """
import json, os, pathlib, socket, sys, time
from helpers.words import WORD

config, task = json.loads(os.environ["TF_CONFIG"]), os.environ["TFRUN_TASK"]
host, port = config["cluster"]["ps"][0].split(":")
if task == "ps-0":
    server = socket.create_server(("", int(port)))
    time.sleep(600)
while True:
    try:
        socket.create_connection((host, int(port)), 1).close()
        break
    except OSError:
        time.sleep(0.2)
for folder in (".", os.environ["HOME"], os.environ["TFRUN_OUTPUT_DIR"]):
    pathlib.Path(folder, task).write_text(WORD)
print(os.environ["TOKEN"], sys.argv[1:], os.environ["WORKER_NUMBER"])
"""


@pytest.fixture
def user(monkeypatch):
    with new_user(monkeypatch) as user:
        yield user


def wait_until_running(user):
    wait_for("the pods to run", lambda: set(user.phases()) == {"Running"})


def test_project_runs_with_peers_secrets_and_a_store(user):
    store = user.cluster.make_pvc(user.namespace, "store")
    Path("helpers").mkdir()
    Path("helpers/words.py").write_text("WORD = 'trained'\n")
    Path("train.py").write_text(PEERS)
    flags = ("-i", PYTHON_IMAGE, "-w", "1", "--ps", "1", "-e", "TOKEN=s3cr$(HOME)", "--store", "pvc://store/runs")

    done = user.type("tfrun", *PLAIN, *flags, "train.py", "$(HOME)", "$$")

    assert done.stdout == "[worker-0] s3cr$(HOME) ['$(HOME)', '$$'] 0\n"
    assert (store / "runs/job/outputs/worker-0").read_text() == "trained"
    assert "Running" not in user.phases()
    assert "s3cr" not in json.dumps(user.objects())
    assert [task["state"] for task in user.json("status", "job")["tasks"]] == ["Succeeded", "Stopped"]
    assert "pvc://store/runs/job/outputs" in user.type("tfrun", "fetch", "job", code=2).stderr
    user.type("tfrun", *SHELL, *SLEEP, code=2)
    user.type("tfrun", "delete", "job")
    assert user.objects() == {}


@pytest.mark.thorough
def test_failure_that_nobody_watched_is_judged_later_and_outlives_its_pods(user):
    script = 'echo "I am $TFRUN_TASK"; [ $WORKER_NUMBER = 0 ] && sleep 600; sleep 1; exit 7'
    user.type("tfrun", *SHELL, "-d", "--", "sh", "-c", script)
    wait_for("one pod to fail", lambda: user.phases() == ["Running", "Failed"])

    job = user.json("wait", "job", code=1)

    assert (job["cause"]["task"], job["cause"]["kind"], job["cause"]["exit_code"]) == ("worker-1", "error", 7)
    assert user.phases() == ["Failed", "Failed"]
    assert user.type("tfrun", "logs", "job", "worker-0").stdout == "[worker-0] I am worker-0\n"
    user.as_admin("delete", "pods", "--all")
    assert user.json("status", "job") == job
    assert "its pod has been deleted" in user.type("tfrun", "logs", "job").stdout


def test_exec_and_cancel_keep_the_logs(user):
    user.type("tfrun", *SHELL, "-d", "-w", "1", *SLEEP)
    wait_until_running(user)
    done = user.type("tfrun", "exec", "job", "worker-0", "--", "sh", "-c", "echo $TFRUN_TASK; exit 4", code=4)
    assert done.stdout == "worker-0\n"

    assert user.json("cancel", "job")["state"] == "Cancelled"

    assert user.phases() == ["Failed"]
    assert user.type("tfrun", "logs", "job").stdout == "[worker-0] up\n"


def test_deleted_pod_fails_the_job(user):
    user.type("tfrun", *SHELL, "-d", *SLEEP)
    wait_until_running(user)
    user.as_admin("delete", "pod", "job-worker-1")
    cause = user.json("wait", "job", code=1)["cause"]
    assert (cause["task"], cause["message"]) == ("worker-1", "its pod was deleted")


@pytest.mark.parametrize(
    ("words", "kind", "told"),
    [
        (("--memory", "32Mi", "--", "bash", "-c", "printf -v x %200000000s"), "out_of_memory", "limit of 32 MiB"),
        (("--", "python", "-V"), "start_failed", "The image has no such program"),
        (("--timeout", "2s", *SLEEP), "timeout", "time limit of 2s"),
        (("-i", "tfrun.test/absent:1", *SLEEP), "start_failed", "The image cannot be pulled"),
    ],
    ids=["memory", "no-program", "timeout", "no-image"],
)
def test_cause_is_named(user, words, kind, told):
    done = user.type("tfrun", "-o", "json", *SHELL, "-w", "1", *words, code=1)
    assert json.loads(done.stdout)["cause"]["kind"] == kind
    assert told in done.stderr


def test_waiting_has_a_reason(user):
    with in_background(*SHELL, "--cpus", "900", *SLEEP, stderr=subprocess.PIPE) as run:
        notice = next(line for line in run.stderr if line.startswith("Waiting"))
        job = user.json("status", "job")
        user.type("tfrun", "cancel", "job")
        assert run.wait(30) == 130
    assert "Insufficient cpu" in notice and "lower --cpus" in notice
    assert (job["state"], job["cause"]["kind"]) == ("Pending", "unschedulable")
    assert user.phases() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.alone
def test_interrupted_submission_leaves_nothing(user, number):
    with in_background(*SHELL, "-w", "300", "--cpus", "900", *SLEEP) as run:
        kube = Kube.connect({})
        wait_for("the first pod", lambda: kube.items("pods", most=1))
        os.kill(run.pid, number)
        assert run.wait(100) == 130
    wait_for("a pod that was on its way to be collected", lambda: user.objects() == {}, timeout_s=10)


def test_log_stream_that_keeps_breaking_loses_and_doubles_no_line(user):
    class Breaking(Kube):
        def log_lines(self, pod, container, **options):
            began = time.monotonic()
            for line in super().log_lines(pod, container, **options):
                if options.get("follow") and time.monotonic() > began + 0.2:
                    breaks.append(line)
                    raise Unreachable("the stream broke")
                yield line

    breaks = []
    script = "for i in $(seq 100); do echo $i; echo same; echo same; sleep 0.04; done"
    user.type("tfrun", *SHELL, "-d", "-w", "1", "--", "sh", "-c", script)
    entries = plain.find(Breaking.connect({}), "job").entries(follow=True)
    texts = [text for entry in entries if entry.type != "notice" for text in entry.texts]
    assert texts == [text for number in range(1, 101) for text in (str(number), "same", "same")]
    assert breaks


def test_dry_run_needs_no_cluster_and_masks_secrets(user, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "absent")
    printed = user.type("tfrun", *SHELL, "--dry-run", "-e", "TOKEN=hunter2", *SLEEP).stdout
    listed = json.loads(printed)
    assert [item["kind"] for item in listed["items"]] == [
        "ConfigMap",
        "NetworkPolicy",
        "Secret",
        "Service",
        "Pod",
        "Pod",
    ]
    assert set(listed["items"][2]["data"].values()) == {"***"} and "hunter2" not in printed


def test_what_needs_an_agent_is_refused_by_name(user):
    Path("train.py").write_text("")
    flags = ("--pip", "numpy", "--store", "s3://bucket", "--queue", "q", "--retry-errors", "--hang-timeout", "1m")
    refusal = user.type("tfrun", *SHELL, *flags, "train.py", code=2).stderr
    assert all(flag in refusal for flag in flags if flag.startswith("--"))
    Path("data.bin").write_bytes(bytes(2**20))
    assert "--exclude data.bin" in user.type("tfrun", *SHELL, "train.py", code=2).stderr
    assert user.objects() == {}
