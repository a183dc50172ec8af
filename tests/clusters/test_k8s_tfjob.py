"""A TFJob with no operator."""

import tfrun
from tests.clusters.k8s_cluster import PYTHON_IMAGE
from tests.conformance.jobs import ends, texts
from tests.unit.tfjob.manifests import pod, saved, tfjob

REPORT = """
import json, os, sys
roles = sorted(json.loads(os.environ["TF_CONFIG"])["cluster"])
print(os.getuid(), os.getcwd(), os.environ["HOME"], *roles, *sys.argv[1:])
sys.exit(0 if os.environ["TFRUN_ATTEMPT"] == "2" else 1)
"""


def test_each_role_runs_in_its_own_template_as_written(k8s):
    k8s.cluster.kubectl("label", "namespace", k8s.namespace, "pod-security.kubernetes.io/enforce-")
    k8s.kubectl("create", "secret", "generic", "keys", "--from-literal=token=abc")
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}]
    chief = pod(
        image=PYTHON_IMAGE, command=["python", "-c", REPORT], args=["$(TOKEN)", "$$(TOKEN)"], env=env, workingDir="/usr"
    )
    ps = pod(image=PYTHON_IMAGE, command=["sleep", "600"])
    manifest = tfjob({"Chief": {"restartPolicy": "OnFailure", "template": chief}, "PS": {"template": ps}})
    job = tfrun.submit(tfrun.Job(file=saved(manifest)))

    ends(job, "Succeeded", restarts=1)
    assert texts(job, "chief-0", attempt=2) == ["0 /usr /root chief ps abc $(TOKEN)"]


def test_a_failed_init_container_fails_the_job_and_its_output_is_kept(k8s):
    k8s.cluster.kubectl("label", "namespace", k8s.namespace, "pod-security.kubernetes.io/enforce-")
    template = pod(image=PYTHON_IMAGE)
    fetch = {"name": "fetch", "image": PYTHON_IMAGE, "command": ["sh", "-c", "echo no such bucket; exit 3"]}
    template["spec"]["initContainers"] = [fetch]
    job = tfrun.submit(tfrun.Job(file=saved(tfjob({"Worker": {"template": template}}))))

    assert "init container fetch" in job.wait(90).cause.message
    assert texts(job, "worker-0") == ["no such bucket"]
