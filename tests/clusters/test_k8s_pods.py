"""What is in the pods, and what becomes of a job when something happens to them."""

import http.server
import json
import os
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest

from tests.clusters.k8s_cluster import PYTHON_IMAGE
from tests.conformance.jobs import OUTLASTS_A_TAKEOVER, ends, task_of, texts, wait_for_line, wait_until, write_script
from tests.local.commands import cli, cli_json
from tests.local.test_environments import build_wheel

POD_FILE = f"""
metadata:
  labels: {{cost-centre: 010}}
spec:
  securityContext: {{runAsUser: 1000670000, runAsGroup: 0}}
  containers:
    - name: tensorflow
      env: [{{name: FROM_FILE, value: on}}]
      securityContext: {{readOnlyRootFilesystem: true}}
    - name: proxy
      image: {PYTHON_IMAGE}
      command: [python, -c, "import signal, sys, time; signal.signal(15, lambda *_: sys.exit()); time.sleep(9999)"]
      securityContext: {{allowPrivilegeEscalation: false, capabilities: {{drop: [ALL]}}}}
"""


@pytest.mark.alone
def test_options_and_a_pod_file_reach_the_pods_and_a_sidecar_does_not_outlive_the_job(k8s, jobs):
    k8s.kubectl("create", "secret", "generic", "keys", "--from-literal=token=abc")
    k8s.kubectl("create", "serviceaccount", "trainer")
    Path("pod.yaml").write_text(POD_FILE)
    source = """
        import getpass, shutil
        Path.home().joinpath("cache").write_text("writable")
        Path(os.environ["TMPDIR"], "scratch").write_text("writable")
        token = Path("/keys/token").read_text()
        print(os.getuid(), getpass.getuser(), os.environ["FROM_FILE"], os.environ["PASSWORD"], token)
        print(shutil.disk_usage("/dev/shm").total > 2**27, os.environ["OMP_NUM_THREADS"])
    """
    job = jobs.start(
        source,
        workers=1,
        cpus=1.5,
        memory="512Mi",
        env={"PASSWORD": "hunter2"},
        secret="keys:/keys",
        service_account="trainer",
        node_selector={"kubernetes.io/hostname": k8s.cluster.node_names[1]},
        toleration="spot=true:NoSchedule",
        label={"team": "vision"},
        pod_file="pod.yaml",
    )

    ends(job, "Succeeded")
    assert texts(job) == ["1000670000 tfrun on hunter2 abc", "True 2"]
    selector = "tfrun/part=tasks,team=vision,cost-centre=010"
    (pod,) = wait_until(lambda: k8s.objects("pods", selector), lambda pods: pods[0]["status"]["phase"] == "Succeeded")
    assert pod["spec"]["serviceAccountName"] == "trainer"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1500m", "memory": "512Mi"}
    assert {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"} in pod["spec"]["tolerations"]
    assert "hunter2" not in json.dumps(k8s.objects("pods,jobs,services"))
    assert k8s.kubectl("logs", pod["metadata"]["name"], "-c", "tensorflow").splitlines() == texts(job)


def test_a_pod_file_that_the_cluster_refuses_exits_2_before_anything_is_created(k8s):
    Path("pod.yaml").write_text("spec: {nodeSelectr: {disk: ssd}}")

    told = cli("-i", PYTHON_IMAGE, "--pod-file", "pod.yaml", write_script(""), code=2).stderr
    assert "pod.yaml" in told and 'unknown field "spec.nodeSelectr"' in told
    assert k8s.everything() == []


def test_a_crash_restarts_in_the_same_pods_and_a_killed_container_counts_as_one(k8s, jobs):
    job = jobs.start("print('started'); hold()")
    wait_for_line(job, "holding", "worker-0", "worker-1")
    before = {pod["metadata"]["uid"] for pod in k8s.objects("pods")}
    k8s.signal_process(job, "worker-0", 9)
    wait_for_line(job, "holding", "worker-0", "worker-1", attempt=2)
    k8s.cluster.kill_container(k8s.namespace, k8s.pod(job, "worker-1"))
    jobs.go(job, "worker-0", "worker-1", attempt=3)

    status = ends(job, "Succeeded", restarts=2)
    causes = [(restart.cause.task, restart.cause.kind, restart.counted) for restart in status.history]
    assert causes == [("worker-0", "crash", True), ("worker-1", "crash", True)]
    assert {pod["metadata"]["uid"] for pod in k8s.objects("pods")} == before


@pytest.mark.thorough
def test_a_worker_of_a_ps_job_comes_back_alone_at_its_address_in_a_new_pod(k8s, jobs):
    job = jobs.start("print(CONFIG['cluster']); hold()", workers=2, ps=1)
    wait_for_line(job, "holding", "worker-0", "worker-1", "ps-0")
    k8s.preempt(job, "worker-1")
    jobs.go(job, "worker-1", attempt=2)
    jobs.go(job, "worker-0")

    assert ends(job, "Succeeded", restarts=1).history[0].tasks == ("worker-1",)
    assert texts(job, "worker-1") == texts(job, "worker-0") * 2


def test_a_container_killed_whole_near_its_memory_limit_is_out_of_memory(k8s, jobs):
    """On cgroup v2 the kernel kills the agent along with the task."""
    job = jobs.start("data = b'x' * 215 * 2**20; time.sleep(2.5); hold()", workers=1, memory="256Mi")
    wait_for_line(job, "holding", "worker-0")
    k8s.cluster.kill_container(k8s.namespace, k8s.pod(job, "worker-0"))

    cause = ends(job, "Failed").cause
    assert (cause.task, cause.kind) == ("worker-0", "out_of_memory")
    assert "256 MiB" in cause.message and "--memory" in cause.message


def test_a_large_project_and_the_outputs_outlive_the_supervisor_and_then_a_pod(k8s, jobs):
    Path("large.bin").write_bytes(os.urandom(3 * 2**20))
    Path("secrets.txt").write_text("left here")
    Path(".gitignore").write_text("secrets.*\n")
    source = """
        print(os.path.getsize("large.bin"), os.path.exists("secrets.txt"), sorted(os.listdir(OUTPUTS)))
        (OUTPUTS / f"{TASK}-{ATTEMPT}").write_text("saved")
        hold()
    """
    job = jobs.start(source, lost_timeout=OUTLASTS_A_TAKEOVER)
    wait_for_line(job, "holding", "worker-0", "worker-1")
    k8s.kill_supervisor(job)
    wait_until(job.status, lambda status: status.state == "Running")
    wait_until(lambda: len(list(job.fetch("seen").iterdir())), lambda count: count == 2)
    k8s.preempt(job, "worker-1")
    jobs.go(job, "worker-0", "worker-1", attempt=2)

    ends(job, "Succeeded", restarts=1)
    assert texts(job, "worker-1") == [
        *(f"{3 * 2**20} False []", "holding"),
        *(f"{3 * 2**20} False ['worker-0-1', 'worker-1-1']", "holding"),
    ]


def test_the_verdict_outlives_a_supervisor_that_is_lost_after_the_end(k8s, jobs):
    job = jobs.start("(OUTPUTS / 'model').write_text('weights'); raise KeyError('label')", workers=1)
    wait_until(
        lambda: [pod for pod in k8s.objects("pods", "tfrun/part=tasks") if pod["status"]["phase"] == "Succeeded"]
    )
    k8s.kill_supervisor(job)

    assert ends(job, "Failed").cause.message == "KeyError: 'label'"
    assert "went with its supervisor's pod" in cli("fetch", job.name, code=3).stderr


def test_a_log_that_went_with_the_supervisors_pod_is_read_from_the_tasks_pods(k8s, jobs):
    job = jobs.start("print('loss 0.5')")
    # Not `wait`, which would bring a copy of the log to this machine.
    wait_until(job.status, lambda status: status.state == "Succeeded")
    # A kubelet may report a pod's start after its task has finished.
    wait_until(lambda: all(pod["status"]["phase"] != "Pending" for pod in k8s.objects("pods", "tfrun/part=tasks")))

    k8s.kubectl("delete", "pods", "--selector", "tfrun/part=supervisor")

    for task in ("worker-0", "worker-1"):
        note, *lines = texts(job, task)
        assert "went with the supervisor's pod" in note and lines == ["loss 0.5"]


def test_packages_come_from_the_index_that_the_user_names_once_a_job(k8s, jobs, tmp_path):
    class Index(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            downloads.extend([self.path] * self.path.endswith(".whl"))

    downloads = []
    (tmp_path / "tiny-extra").mkdir()
    build_wheel(tmp_path / "tiny-extra")
    Path("requirements.txt").write_text("tiny-extra==1.0\n")
    handler = partial(Index, directory=tmp_path)
    with http.server.ThreadingHTTPServer((k8s.cluster.host_address, 0), handler) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        options = {"workers": 3, "pip_index": f"http://{k8s.cluster.host_address}:{index.server_port}/"}
        good = jobs.start("import tiny_extra; tiny_extra.main()", requirements="requirements.txt", **options)
        bad = jobs.start("", pip="not-there", **{**options, "workers": 2})

        ends(good, "Succeeded")
        cause = ends(bad, "Failed").cause
        index.shutdown()
    assert (texts(good), len(downloads)) == (["from the wheel"] * 3, 1)
    assert cause.kind == "start_failed" and "No matching distribution found for not-there" in cause.message


def test_exec_passes_stdin_through_the_tasks_pod(k8s, jobs):
    job = jobs.start("hold()", workers=1)
    wait_for_line(job, "holding", "worker-0")
    k8s.pod(job, "worker-0")
    command = ["tfrun", "exec", job.name, "worker-0", "--", "sh", "-c", "cat /etc/hostname -; exit 7"]
    data = os.urandom(5 * 2**20)
    result = subprocess.run(command, input=data, capture_output=True, timeout=60)

    assert (result.returncode, result.stdout) == (7, f"{job.name}-worker-0\n".encode() + data)
    assert task_of(job.status(), "worker-0").state == "Running"


def test_the_time_to_live_removes_every_object(k8s, jobs):
    jobs.start("", workers=1, ttl="1s")

    assert k8s.everything()
    wait_until(k8s.everything, lambda left: not left)
    assert cli("status", "-o", "json").stdout.strip() == "[]"


def test_a_limit_range_that_refuses_tfruns_own_sizes_does_not_stop_a_job(k8s, jobs):
    rule = {"type": "Container", "min": {"memory": "200Mi"}, "maxLimitRequestRatio": {"cpu": "2", "memory": "1"}}
    limits = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "tight"}, "spec": {"limits": [rule]}}
    k8s.kubectl("create", "-f", "-", input=limits)
    job = jobs.start("pass", workers=1, cpus=1, memory="256Mi")

    ends(job, "Succeeded")
    assert wait_until(lambda: k8s.end_of(job.name)) == "Complete"


@pytest.mark.thorough
def test_a_sweeps_trials_on_a_claim_for_one_node_do_not_wait_for_each_other(k8s, jobs):
    k8s.cluster.make_pvc(k8s.namespace, "disk", mode="ReadWriteOnce")
    settings = jobs.options(script=write_script("pass"), args=["{k}"], workers=1, store="pvc://disk")
    Path("sweep.json").write_text(json.dumps(settings))

    sweep = cli_json("sweep", "-f", "sweep.json", "--grid", "k=1,2,3")

    assert [trial["state"] for trial in sweep["trials"]] == ["Succeeded"] * 3


def test_a_store_on_a_claim_for_one_node_keeps_the_jobs_pods_together(k8s, jobs):
    k8s.cluster.make_pvc(k8s.namespace, "disk", mode="ReadWriteOnce")
    job = jobs.start("pass", workers=4, cpus=4, store="pvc://disk")

    ends(job, "Succeeded")
    assert len({pod["spec"]["nodeName"] for pod in k8s.objects("pods", "tfrun/part in (tasks,supervisor)")}) == 1
