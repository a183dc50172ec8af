"""What a dry run shows, which is what would be sent. None of it needs a cluster."""

import json
import re
from pathlib import Path

import pytest

from tests.unit.cli.command import left_behind, tfrun
from tests.unit.files import write
from tfrun.config.resolved import Options
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.kube import pods

GOLDEN = Path(__file__).with_name("two_workers.json")


def rendered(*flags):
    result = tfrun("--dry-run", "-b", "k8s", "--name", "train", *flags, write("train.py", "TF_CONFIG\n"))
    assert result.returncode == 0, result.stderr
    listing = json.loads(result.stdout)
    assert (listing["apiVersion"], listing["kind"]) == ("v1", "List")
    return listing["items"]


def task_pods(items):
    jobs = [each for each in items if each["kind"] == "Job" and each["metadata"]["labels"]["tfrun/part"] == "tasks"]
    return {job["metadata"]["name"]: job["spec"]["template"]["spec"] for job in jobs}


def test_objects_match_the_reviewed_file():
    text = json.dumps(rendered("-i", "demo/train:1", "-e", "TOKEN=hunter2", "--store", "pvc://data/runs"), indent=2)
    run_id = re.search(r'"tfrun/run": "(\w+)"', text).group(1)
    text = text.replace(str(Path.cwd()), "PROJECT")

    assert re.sub(r'(created_at\\": )[\d.]+', r"\g<1>0", text.replace(run_id, "RUN")) + "\n" == GOLDEN.read_text()
    assert left_behind() == []


def test_roles_with_equal_pods_share_a_job_and_others_get_their_own():
    assert list(task_pods(rendered("--chief", "--ps", "2"))) == ["train-tasks"]
    assert list(task_pods(rendered("--chief", "--ps", "2", "--gpus", "1"))) == ["train-worker", "train-ps"]


def test_default_image_follows_the_installed_tensorflow_the_gpus_and_the_registry():
    specs = task_pods(rendered("--ps", "1", "--gpus", "2", "--registry", "mirror.example/hub/"))
    worker, ps = (specs[name]["containers"][0] for name in ("train-worker", "train-ps"))

    assert worker["image"] == "mirror.example/hub/tensorflow/tensorflow:2.22.0-gpu"
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert ps["image"] == "mirror.example/hub/tensorflow/tensorflow:2.22.0"
    assert [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in each["env"] for each in (worker, ps)] == [
        False,
        True,
    ]


def test_a_claim_that_is_mounted_and_is_the_store_is_one_volume():
    spec = task_pods(rendered("--mount", "pvc:data:/data", "--store", "/data/runs"))["train-worker"]

    assert [volume for volume in spec["volumes"] if "persistentVolumeClaim" in volume] == [
        {"name": "claim-1", "persistentVolumeClaim": {"claimName": "data"}}
    ]
    mounts = spec["containers"][0]["volumeMounts"]
    assert [mount["mountPath"] for mount in mounts if mount["name"] == "claim-1"] == ["/data", "/tfrun/store"]


def test_a_pod_file_merges_by_name_and_only_what_a_cluster_may_demand_reaches_the_supervisor():
    overlay = """
        spec:
          runtimeClassName: nvidia
          securityContext: {runAsUser: 2000, fsGroup: null}
          volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
          containers:
            - resources: {limits: {rdma/hca: 1}}
              env: [{name: USER, value: 007}]
    """
    items = rendered("--memory", "1Gi", "--pod-file", write("pod.yaml", overlay))
    supervisor, task = items[0]["spec"]["template"]["spec"], task_pods(items)["train-worker"]

    assert task["containers"][0]["resources"]["limits"] == {"memory": "1Gi", "rdma/hca": 1}
    assert [each for each in task["containers"][0]["env"] if each["name"] == "USER"] == [
        {"name": "USER", "value": "007"}
    ]
    assert [each["emptyDir"] for each in task["volumes"] if each["name"] == "shm"] == [
        {"medium": "Memory", "sizeLimit": "8Gi"}
    ]
    assert (task["runtimeClassName"], "runtimeClassName" in supervisor) == ("nvidia", False)
    for spec in (task, supervisor):
        assert (spec["securityContext"]["runAsUser"], "fsGroup" in spec["securityContext"]) == (2000, False)


def test_openshift_chooses_the_user_unless_a_pod_file_has():
    pod = pods.base_pod({}, Options({}))
    chosen = pods.with_overlay(pod, {"metadata": {}, "spec": {"securityContext": {"runAsUser": 7}}})
    for each in (pod, chosen):
        pods.leave_user_to_cluster(each)

    assert {"runAsUser", "fsGroup"} & set(pod["spec"]["securityContext"]) == set()
    assert chosen["spec"]["securityContext"]["runAsUser"] == 7


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--name", "My_Job"], "Use my-job in place of My_Job"),
        (["--store", "runs"], "Write pvc://CLAIM/path or s3://BUCKET/path"),
        (["--store", "pvc://data/../other"], "--store: Kubernetes cannot use"),
        (["--input", "d=ftp://bucket/x"], "--input: Kubernetes cannot use ftp://bucket/x"),
        (["--mount", "data:/data"], "Write it like pvc:NAME:/path[:ro]"),
        (["--mount", "pvc:data:/tfrun/work"], "is needed by the pod itself"),
        (["--label", "team=two words"], "--label: Kubernetes cannot use 'two words'"),
        (["--queue", "q", "--ps", "1", "--gpus", "1"], "Kueue would admit worker and ps apart"),
        (["-w", "9000"], "TF_CONFIG would take"),
        (["--pod-file", "pod.yaml"], "pod.yaml:1: containers: a Pod has no such key"),
    ],
)
def test_bad_input_exits_2_with_the_fix_and_without_a_cluster(flags, words):
    write("pod.yaml", "containers: []\n")
    result = tfrun("-b", "k8s", *flags, write("train.py", "TF_CONFIG\n"))

    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert left_behind() == []


def test_no_kubeconfig_exits_3_with_the_fix():
    result = tfrun("-b", "k8s", "-o", "json", write("train.py"))

    assert result.returncode == 3
    assert "set KUBECONFIG" in json.loads(result.stdout)["error"]["message"]


def test_a_claim_that_is_only_read_is_read_only_as_a_volume_so_that_its_files_keep_their_group():
    flags = ("--input", "data=pvc://sets/mnist", "--mount", "pvc:shared:/a:ro", "--input", "old=pvc://runs/old")
    (pod,) = task_pods(rendered(*flags, "--store", "pvc://runs/new")).values()

    claims = [each["persistentVolumeClaim"] for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert {each["claimName"]: each.get("readOnly") for each in claims} == {"sets": True, "shared": True, "runs": None}


@pytest.mark.parametrize(
    ("flags", "own_s", "period_s", "script_s"),
    [((), None, 60, 30), (("--grace", "5m"), None, 330, 300), ((), 20, 20, 15)],
)
def test_a_preempted_script_gets_its_grace_and_its_agent_then_has_time_to_upload(flags, own_s, period_s, script_s):
    if own_s:
        flags = ("--pod-file", write("pod.yaml", f"spec: {{terminationGracePeriodSeconds: {own_s}}}"))
    (pod,) = task_pods(rendered(*flags)).values()

    assert pod["terminationGracePeriodSeconds"] == period_s
    assert {"name": "TFRUN_PREEMPTION_S", "value": str(script_s)} in pod["containers"][0]["env"]


def test_a_mig_slice_in_a_pod_file_counts_as_a_gpu():
    pod_file = write(
        "pod.yaml", "spec: {containers: [{name: tensorflow, resources: {limits: {nvidia.com/mig-1g.10gb: 1}}}]}"
    )
    (pod,) = task_pods(rendered("--pod-file", pod_file)).values()

    assert pod["containers"][0]["image"].endswith("-gpu")
    assert "NVIDIA_VISIBLE_DEVICES" not in [each["name"] for each in pod["containers"][0]["env"]]
    assert pods.GPU in [each["key"] for each in pod["tolerations"]]


@pytest.mark.parametrize(("version", "tag"), [("2.18.1", "2.18.0"), ("2.16.2", "2.16.1"), ("2.20.0rc0", "2.20.0rc0")])
def test_the_default_image_is_of_a_release_that_has_one(version, tag):
    assert TENSORFLOW.image(version, False) == f"tensorflow/tensorflow:{tag}"


def test_the_stock_gpu_image_is_told_which_library_it_may_lack_and_another_image_is_left_alone():
    def asked(*flags):
        (pod,) = task_pods(rendered(*flags)).values()
        return [each["value"] for each in pod["containers"][0]["env"] if each["name"] == "TFRUN_GPU_LIBRARY"]

    assert asked("--gpus", "1") == ["libcudnn.so.9 tensorflow[and-cuda]"]
    assert asked() == asked("--gpus", "1", "-i", "demo/train:1") == []
    assert TENSORFLOW.gpu_library("2.17.1") is None
