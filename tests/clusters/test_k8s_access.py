"""Who can reach a job, what happens when the cluster cannot be reached, and what a submission leaves."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from importlib import metadata
from pathlib import Path

import pytest

import tfrun
from tests.clusters.k8s_cluster import PYTHON_IMAGE, restricted_pod
from tests.conformance.jobs import ends, wait_for_line, wait_until, write_script
from tests.local.commands import Terminal, cli, cli_json, in_background


def changed_kubeconfig(k8s, monkeypatch, cluster=None, user=None):
    config = json.loads(k8s.cluster.kubectl("config", "view", "--raw", "-o", "json", f"--kubeconfig={k8s.kubeconfig}"))
    config["clusters"][0]["cluster"].update(cluster or {})
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path = Path.cwd().parent / "kubeconfig"
    path.write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(path))


FAILING_PLUGIN = {
    "apiVersion": "client.authentication.k8s.io/v1beta1",
    "command": "sh",
    "args": ["-c", "echo your session has ended >&2; exit 1"],
}


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({"user": {"token": "expired"}}, (), "It may have expired: log in again"),
        ({"user": {"exec": FAILING_PLUGIN}}, (), "your session has ended. Log in again"),
        ({"cluster": {"server": "https://127.0.0.1:9"}}, (), "cannot reach Kubernetes at https://127.0.0.1:9"),
        ({}, ("-n", "kube-system"), "ask an admin for the `edit` role in kube-system"),
        ({}, ("--context", "other"), "has no context 'other'. Choose one with --context"),
    ],
)
def test_a_cluster_that_cannot_be_used_exits_3_with_the_fix(k8s, monkeypatch, changes, flags, words):
    changed_kubeconfig(k8s, monkeypatch, **changes)

    for command in (("run", *flags, write_script("")), ("status", "-b", "k8s", *flags)):
        told = cli(*command, code=3).stderr
        assert words in told and "Traceback" not in told
    assert k8s.everything() == []


def test_a_submission_that_fails_halfway_leaves_nothing(k8s):
    k8s.kubectl("create", "quota", "none", "--hard=services=0")
    wait_until(lambda: k8s.objects("resourcequotas")[0].get("status", {}).get("used"))

    assert "exceeded quota" in cli("-i", PYTHON_IMAGE, write_script(""), code=3).stderr
    assert k8s.objects("jobs,services,secrets") == []
    assert tfrun.jobs() == []
    # A Job's controller may create a pod just after the Job has gone. The garbage collector removes it.
    wait_until(k8s.everything, lambda left: not left)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_submission_leaves_nothing(k8s, number):
    k8s.forbid_new_pods()
    with in_background("-i", PYTHON_IMAGE, write_script(""), stderr=subprocess.PIPE) as client:
        assert any("exceeded quota" in line for line in client.stderr)
        assert len(k8s.everything()) == 6
        client.send_signal(number)

        assert client.wait() == 130
    assert k8s.everything() == []


def test_a_client_killed_before_the_code_is_sent_leaves_objects_that_remove_themselves(k8s):
    k8s.forbid_new_pods()
    Path("large.bin").write_bytes(os.urandom(2**21))
    with in_background("--name", "half", "-i", PYTHON_IMAGE, write_script(""), stderr=subprocess.PIPE) as client:
        assert any("exceeded quota" in line for line in client.stderr)
        client.kill()

    assert k8s.objects("jobs", "tfrun/part=supervisor")[0]["spec"]["activeDeadlineSeconds"] > 0
    k8s.kubectl(
        "patch", "job", "half-supervisor", "-p", '{"spec": {"activeDeadlineSeconds": 1}}'
    )  # as if that time had passed
    wait_until(k8s.everything, lambda left: not left)


def test_objects_and_calls_are_as_many_for_1000_workers_as_for_2(k8s, jobs):
    def cost(workers):
        before = len(k8s.cluster.api_calls(k8s.namespace))
        # Queued, so that the node is not asked for a thousand pods.
        job = jobs.start("", workers=workers, queue="never")
        calls = [
            (call["verb"], call.get("objectRef", {}).get("resource")) for call in k8s.cluster.api_calls(k8s.namespace)
        ]
        # Looking whether the supervisor has started takes as many calls as it takes time.
        writes = Counter(call for call in calls[before:] if call[0] not in ("get", "list"))
        return writes, len(k8s.everything(f"tfrun/job={job.name}"))

    expected = {("create", "jobs"): 3, ("create", "secrets"): 1, ("create", "services"): 2, ("patch", "jobs"): 1}
    expected["create", "networkpolicies"] = 1
    assert cost(2) == cost(1000) == (expected, 8)


def test_a_colleague_finds_reads_reruns_and_cancels_a_job_from_the_cluster_alone(k8s, jobs, monkeypatch, tmp_path):
    job = jobs.start("print('started', os.environ['WHO']); hold()", workers=1, env={"WHO": "me"})
    wait_for_line(job, "holding", "worker-0")
    shutil.rmtree(Path.cwd())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFRUN_HOME", str(tmp_path / "colleague"))
    monkeypatch.delenv("TFRUN_BACKEND")

    assert [(each["name"], each["state"]) for each in cli_json("status")] == [(job.name, "Running")]
    assert cli("logs", job.name).stdout == "[worker-0] started me\n[worker-0] holding\n"
    for backend in ("k8s", "local"):
        again = tfrun.get(cli("rerun", job.name, "-d", "-b", backend, "-e", "WHO=you").stdout.strip())
        wait_for_line(again, "started you", "worker-0")
    assert cli_json("cancel", job.name)["state"] == "Cancelled"
    assert cli_json("delete", job.name)["deleted"] is True
    assert k8s.everything(f"tfrun/job={job.name}") == []


@pytest.mark.alone
def test_following_survives_a_restart_of_the_api_server_with_no_line_lost_or_doubled(k8s, jobs):
    source = """
        number = 0
        while not told_to_go():
            print(number)
            number += 1
            time.sleep(0.02)
        print("last", number)
    """
    job = jobs.start(source, workers=1)
    with in_background("attach", job.name, stdout=subprocess.PIPE) as client:
        lines = [client.stdout.readline()]
        k8s.cluster.restart_api_server(down_s=2)
        k8s.signal_process(job, "worker-0", signal.SIGUSR1)
        lines += client.stdout

    count = int(lines[-1].split()[-1])
    assert lines[:-1] == [f"[worker-0] {number}\n" for number in range(count)]
    assert client.returncode == 0
    ends(job, "Succeeded")


@pytest.mark.thorough
def test_a_follower_that_was_away_while_the_log_was_rotated_gets_every_line(k8s, jobs):
    source = """
        hold()
        number = 0
        while not told_to_go():
            for number in range(number + 1, number + 101):
                print(number, "x" * 5000)
            time.sleep(0.25)
        print("last", number)
        hold()
    """
    job = jobs.start(source, workers=1)
    supervisor = k8s.supervisor_pod(job)

    def first_in_pod_log():
        return k8s.kubectl("logs", supervisor, "--timestamps", "--limit-bytes=30")

    with in_background("logs", "-f", job.name, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == "[worker-0] holding\n"
        client.send_signal(signal.SIGSTOP)
        jobs.go(job, "worker-0")
        starts = set()
        wait_until(lambda: starts.add(first_in_pod_log()) or len(starts - {""}), lambda count: count > 3)
        k8s.signal_process(job, "worker-0", signal.SIGUSR1)
        client.send_signal(signal.SIGCONT)
        words = [line.split()[1] for line in iter(client.stdout.readline, "[worker-0] holding\n")]
        client.kill()

    assert words == [*map(str, range(1, len(words))), "last"]


def test_on_a_terminal_the_upload_has_a_bar_and_ctrl_c_stops_only_the_watching(k8s, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    Path("large.bin").write_bytes(os.urandom(2**22))
    terminal = Terminal("--name", "watched", "-i", PYTHON_IMAGE, "-w", "1", write_script("hold()"))
    terminal.wait_for("holding")
    terminal.press_ctrl_c()
    shown = terminal.finish(130)

    assert "Sending the project" in shown and "watched goes on" in shown
    assert tfrun.get("watched").status().state == "Running"
    k8s.pod(tfrun.get("watched"), "worker-0")
    shell = Terminal("exec", "watched", "worker-0", "--", "sh", "-c", "test -t 0 && echo $TFRUN_TASK on a terminal")
    assert "worker-0 on a terminal" in shell.finish(0)


def install_tfrun(folder):
    """Copy tfrun and what it needs, since the cluster has no package index."""
    shutil.copytree(Path(tfrun.__file__).parent, folder / "tfrun")
    wanted = ["click", "cryptography", "kubernetes", "pathspec", "python-dotenv", "ruamel.yaml"]
    for name in wanted:
        found = next(iter(metadata.distributions(name=name)), None)
        needs = [need for need in (found and found.requires) or () if "extra ==" not in need]
        wanted += [other for other in (re.match(r"[\w.-]+", need).group() for need in needs) if other not in wanted]
        for file in found.files if found else ():
            if ".." not in file.parts and "kubernetes/aio" not in str(file):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), folder / file)


def test_a_pod_with_a_service_account_submits_a_job_as_airflow_would(k8s):
    install_tfrun(k8s.store)
    k8s.kubectl("create", "rolebinding", "robot", "--clusterrole=edit", f"--serviceaccount={k8s.namespace}:default")
    script = f"""mkdir /tmp/project && cd /tmp/project && echo 'print(6 * 7)' > answer.py &&
        python -m tfrun -b k8s -i {PYTHON_IMAGE} -w 1 answer.py"""
    env = [{"name": "PYTHONPATH", "value": "/tools"}, {"name": "HOME", "value": "/tmp"}]
    mounts = [{"name": "tools", "mountPath": "/tools"}]
    pod = restricted_pod("airflow", PYTHON_IMAGE, ["sh", "-c", script], env=env, volumeMounts=mounts)
    pod["spec"]["volumes"] = [{"name": "tools", "persistentVolumeClaim": {"claimName": "store"}}]

    assert "[worker-0] 42\n" in k8s.cluster.run_pod(k8s.namespace, pod)
    assert [job.state for job in tfrun.jobs()] == ["Succeeded"]
