"""A held pod's volumes, which outlive its jobs and its containers."""

from pathlib import Path

import pytest

from tests.conformance.jobs import ends, texts, wait_for_line

pytestmark = pytest.mark.thorough

HELD = {"workers": 1, "hold": "2m"}


def printed(jobs, script, **options):
    job = jobs.start(script, **HELD, **options)
    ends(job, "Succeeded")
    return texts(job)[0]


def test_a_file_from_before_a_container_was_killed_does_not_reach_the_next_job(k8s, jobs):
    job = jobs.start("open('/dev/shm/left', 'w').close(); hold()", **HELD)
    wait_for_line(job, "holding", "worker-0")
    pod = k8s.pod(job, "worker-0")
    k8s.cluster.kill_container(k8s.namespace, pod)
    jobs.go(job, "worker-0", attempt=2)
    ends(job, "Succeeded", restarts=1)

    assert printed(jobs, "print(os.listdir('/dev/shm'))") == "[]"
    assert [each["metadata"]["name"] for each in k8s.objects("pods", "tfrun/hold")] == [pod]


def test_an_empty_dir_of_the_pod_file_is_empty_again(k8s, jobs):
    container = "{name: tensorflow, volumeMounts: [{name: own, mountPath: /scratch}]}"
    Path("pod.yaml").write_text(f"spec: {{containers: [{container}], volumes: [{{name: own, emptyDir: {{}}}}]}}")
    script = "print(os.listdir('/scratch')); open('/scratch/left', 'w').close()"

    assert [printed(jobs, script, pod_file="pod.yaml") for _ in range(2)] == ["[]", "[]"]


def test_a_mounted_secret_that_has_changed_is_read_as_it_is_now(k8s, jobs):
    script = "print(open('/keys/TOKEN').read())"
    k8s.kubectl("create", "secret", "generic", "keys", "--from-literal=TOKEN=old")
    assert printed(jobs, script, secret="keys:/keys") == "old"

    k8s.kubectl("patch", "secret", "keys", "-p", '{"stringData": {"TOKEN": "new"}}')
    assert printed(jobs, script, secret="keys:/keys") == "new"


def test_a_claim_is_not_cleared_with_a_folder_that_a_job_has_renamed(k8s, jobs):
    container = "{name: tensorflow, volumeMounts: [{name: own, mountPath: /scratch}]}"
    Path("pod.yaml").write_text(f"spec: {{containers: [{container}], volumes: [{{name: own, emptyDir: {{}}}}]}}")
    rows = k8s.cluster.make_pvc(k8s.namespace, "data") / "rows"
    rows.touch()
    options = {"pod_file": "pod.yaml", "mount": "pvc:data:/scratch/first/data"}

    assert printed(jobs, "os.rename('/scratch/first', '/scratch/a b'); print('renamed')", **options) == "renamed"
    assert printed(jobs, "print(os.listdir('/scratch/a b/data'))", **options) == "['rows']"
    assert rows.exists()
