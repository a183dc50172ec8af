"""A manifest of each generation, applied as its users wrote it, runs to its right end."""

from tests.clusters.k8s_cluster import PYTHON_IMAGE
from tests.clusters.operator.rig import template

SAYS_ITS_TASK = template("""
    import json, os
    print(json.loads(os.environ["TF_CONFIG"])["task"]["type"])
""")
ENDS, FAILS, STAYS = template("pass"), template("raise SystemExit(3)"), template("import time; time.sleep(600)")
ONLY_WORKER_0_ENDS = template("""
    import json, os, time
    time.sleep(600 * json.loads(os.environ["TF_CONFIG"])["task"]["index"])
""")
LIST_GROUPS = {
    ("mlkube.io/v1beta1", "TfJob"): "tfjobs.mlkube.io",
    ("tensorflow.org/v1alpha1", "TfJob"): "tfjobs.tensorflow.org",
    ("tensorflow.org/v1alpha1", "TFJob"): "latetfjobs.tensorflow.org",
}
# By name: apiVersion, kind, spec, and how it ends.
JOBS = {
    "snake": (
        *("mlkube.io/v1beta1", "TfJob"),
        {"replica_specs": [{"tf_replica_type": "MASTER", "replicas": 1, "tf_port": 2222, "template": SAYS_ITS_TASK}]},
        "Succeeded",
    ),
    "camel": ("mlkube.io/v1beta1", "TfJob", {"replicaSpecs": [{"tfPort": 3000, "template": FAILS}]}, "Failed"),
    "tforg": (
        *("tensorflow.org/v1alpha1", "TfJob"),
        {"replicaSpecs": [{"template": ENDS}, {"tfReplicaType": "PS", "template": STAYS}]},
        "Succeeded",
    ),
    "late": (
        *("tensorflow.org/v1alpha1", "TFJob"),
        {"ReplicaSpecs": [{"TfReplicaType": "Chief", "Template": SAYS_ITS_TASK}], "tfImage": PYTHON_IMAGE},
        "Succeeded",
    ),
    "alpha1": (
        *("kubeflow.org/v1alpha1", "TFJob"),
        {
            "terminationPolicy": {"chief": {"replicaName": "WORKER", "replicaIndex": 0}},
            "replicaSpecs": [{"tfReplicaType": "WORKER", "replicas": 2, "template": ONLY_WORKER_0_ENDS}],
        },
        "Succeeded",
    ),
    "alpha2": ("kubeflow.org/v1alpha2", "TFJob", {"tfReplicaSpecs": {"MASTER": {"template": ENDS}}}, "Succeeded"),
    "beta1": (
        *("kubeflow.org/v1beta1", "TFJob"),
        {"TFReplicaSpecs": {"Worker": {"restartPolicy": "ExitCode", "template": FAILS}}},
        "Failed",
    ),
    "beta2": (
        *("kubeflow.org/v1beta2", "TFJob"),
        {"activeDeadlineSeconds": 2, "tfReplicaSpecs": {"Chief": {"template": STAYS}}},
        "Failed",
    ),
    "flat": (
        *("kubeflow.org/v1", "TFJob"),
        {"backoffLimit": 0, "tfReplicaSpecs": {"Worker": {"restartPolicy": "OnFailure", "template": FAILS}}},
        "Failed",
    ),
    "nested": (
        *("kubeflow.org/v1", "TFJob"),
        {
            "successPolicy": "AllWorkers",
            "runPolicy": {"cleanPodPolicy": "Running"},
            "tfReplicaSpecs": {"Worker": {"replicas": 2, "template": SAYS_ITS_TASK}},
        },
        "Succeeded",
    ),
    "no-image": ("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": {"Worker": {"replicas": 1}}}, "Failed"),
}


def test_each_generation_reaches_its_right_end(space, operator):
    items = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for name, (version, kind, spec, _) in JOBS.items()
    ]
    as_user = ("--kubeconfig", space.kubeconfig)
    space.kubectl(*as_user, "apply", "-f", "-", input={"apiVersion": "v1", "kind": "List", "items": items})

    ends = {
        name: space.reaches(name, end, LIST_GROUPS.get((version, kind), "tfjobs.kubeflow.org"))
        for name, (version, kind, _, end) in JOBS.items()
    }

    assert "code 3" in ends["camel"]["message"] and "code 3" in ends["beta1"]["message"]
    assert (ends["beta2"]["reason"], ends["flat"]["reason"]) == ("DeadlineExceeded", "BackoffLimitExceeded")
    assert "no image" in ends["no-image"]["message"]
    said = [space.kubectl("logs", pod).strip() for pod in ("snake-master-0", "late-chief-0", "nested-worker-1")]
    assert said == ["master", "chief", "worker"]
    rows = [line.split() for line in space.kubectl(*as_user, "get", "alltfjobs", "--no-headers").splitlines() if line]
    assert {row[0].partition("/")[2]: row[1] for row in rows} == {name: job[-1] for name, job in JOBS.items()}
