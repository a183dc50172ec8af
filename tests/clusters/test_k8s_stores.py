"""Outputs and inputs: on a real S3 server, on a volume, and with no store at all."""

import io
import os
from pathlib import Path

import pytest

from tests.clusters.k8s_cluster import Cluster
from tests.conformance.jobs import ends, texts, wait_for_line, wait_until
from tests.local.commands import cli
from tfrun.runtime import s3
from tfrun.runtime.s3 import S3Store

SERVER = Cluster.s3
AWS_SPELLING = {
    "AWS_ENDPOINT_URL": SERVER.endpoint,
    "AWS_ACCESS_KEY_ID": SERVER.access_key,
    "AWS_SECRET_ACCESS_KEY": SERVER.secret_key,
}
S3_SPELLING = {"S3_ENDPOINT": SERVER.endpoint, "S3_ACCESS_KEY": SERVER.access_key, "S3_SECRET_KEY": SERVER.secret_key}


@pytest.fixture
def bucket():
    name = f"bucket-{os.urandom(4).hex()}"
    SERVER.make_bucket(name)
    return name


def env_file(variables):
    path = Path.cwd().parent / "s3.env"
    path.write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    return path


def stored(url):
    return sorted(S3Store(url, AWS_SPELLING).versions())


def test_outputs_in_s3_outlive_a_pod_and_the_job_and_can_be_resumed_from(k8s, jobs, bucket):
    source = """
        print(sorted(os.listdir(OUTPUTS)))
        (OUTPUTS / f"step {ATTEMPT}+é").write_text(os.environ["TFRUN_JOB"])
        if "WAIT" in os.environ:
            hold()
    """
    options = {"workers": 1, "store": f"s3://{bucket}/runs"}
    job = jobs.start(source, env_file=env_file(AWS_SPELLING), env={"WAIT": "1"}, **options)
    wait_until(lambda: stored(f"s3://{bucket}/runs/{job.name}/outputs"))
    k8s.lose_machine(job, "worker-0")
    jobs.go(job, "worker-0", attempt=2)

    assert ends(job, "Succeeded", restarts=1).outputs == f"s3://{bucket}/runs/{job.name}/outputs"
    assert SERVER.request("GET", f"{bucket}/runs/{job.name}/outputs/step 2+é") == job.name.encode()
    wait_until(lambda: k8s.leftovers(job), lambda left: not left)
    k8s.kubectl("delete", "pods", "--all")
    assert texts(job) == ["[]", "holding", "['step 1+é']", "holding"]
    assert sorted(os.listdir(job.fetch("out"))) == ["step 1+é", "step 2+é"]

    resumed = jobs.start(source, env_file=env_file(S3_SPELLING), resume=job.name, **options)
    ends(resumed, "Succeeded")
    assert texts(resumed) == ["['step 1+é', 'step 2+é']"]
    job.delete()
    assert {name.split("/")[0] for name in stored(f"s3://{bucket}/runs")} == {resumed.name}


def test_inputs_come_from_s3_a_volume_and_this_machine_with_keys_from_a_secret(k8s, jobs, bucket, tmp_path):
    SERVER.request("PUT", f"{bucket}/set/a/part-0", b"folder")
    SERVER.request("PUT", f"{bucket}/set-labels", b"object")
    (k8s.store / "rows").write_text("volume")
    (tmp_path / "vocabulary").write_text("local")
    k8s.kubectl("create", "secret", "generic", "keys", f"--from-env-file={env_file(S3_SPELLING)}")
    inputs = {"s": f"s3://{bucket}/set", "o": f"s3://{bucket}/set-labels", "v": "pvc://store/rows"}
    source = """
        texts = [Path(os.environ["TFRUN_INPUT_DIR"], name).read_text() for name in ("s/a/part-0", "o", "v", "l")]
        (OUTPUTS / "read").write_text(" ".join(texts))
    """
    options = {"workers": 1, "secret": "keys", "store": f"s3://{bucket}"}
    job = jobs.start(source, input={**inputs, "l": tmp_path / "vocabulary"}, **options)
    missing = jobs.start("", input={"s": f"s3://{bucket}/nothing"}, **options)

    ends(job, "Succeeded")
    assert (job.fetch("out") / "read").read_text() == "folder object volume local"
    assert f"there is nothing at s3://{bucket}/nothing" in ends(missing, "Failed").cause.message


def test_wrong_keys_fail_the_job_before_any_script_starts(k8s, jobs, bucket):
    keys = env_file({**AWS_SPELLING, "AWS_SECRET_ACCESS_KEY": "wrong"})
    job = jobs.start("print('started')", workers=1, store=f"s3://{bucket}", env_file=keys)

    cause = ends(job, "Failed").cause
    assert cause.kind == "start_failed" and "Check AWS_SECRET_ACCESS_KEY" in cause.message
    assert texts(job) == []


def test_a_store_folder_of_another_job_is_neither_used_nor_deleted(k8s, jobs):
    (k8s.store / "taken/outputs").mkdir(parents=True)
    (k8s.store / "taken/outputs/model").write_text("precious")
    job = jobs.start("", workers=1, name="taken", store="pvc://store")

    assert "pvc://store/taken already holds files" in ends(job, "Failed").cause.message
    job.delete()
    assert (k8s.store / "taken/outputs/model").read_text() == "precious"


def test_a_volume_keeps_the_log_past_the_pods_until_the_job_is_deleted(k8s, jobs):
    job = jobs.start("print('kept')", workers=1, shared_outputs=True)
    ends(job, "Succeeded")
    wait_until(lambda: k8s.leftovers(job), lambda left: not left)
    k8s.kubectl("delete", "pods", "--all")

    assert (job.status().state, texts(job)) == ("Succeeded", ["kept"])
    job.delete()
    assert (os.listdir(k8s.store), k8s.everything()) == ([], [])


def test_with_no_store_the_outputs_are_held_until_they_are_fetched(k8s, jobs, capsys, monkeypatch):
    job = jobs.start("(OUTPUTS / TASK).write_bytes(b'x' * 3_000_000)", keep="2h")

    assert "checkpoints live only as long as the job's pods" in capsys.readouterr().err
    assert "held until they are fetched, for at most 2h" in ends(job, "Succeeded").note
    assert {file.name: file.stat().st_size for file in job.fetch("out").iterdir()} == {"worker-0": 3e6, "worker-1": 3e6}
    wait_until(lambda: k8s.objects("pods"), lambda pods: {pod["status"]["phase"] for pod in pods} == {"Succeeded"})
    assert sorted(os.listdir(job.fetch("again"))) == ["worker-0", "worker-1"]
    monkeypatch.setenv("TFRUN_HOME", os.path.abspath("../colleague"))
    assert "no longer held" in cli("fetch", job.name, code=3).stderr


def test_outputs_that_cannot_be_held_fail_the_job_and_name_the_limit(k8s, jobs):
    job = jobs.start("(OUTPUTS / 'model').write_bytes(b'x' * 2**21); hold()", workers=1, max_output_size="1Mi")
    wait_for_line(job, "holding", "worker-0")
    jobs.go(job, "worker-0")

    assert "pass the 1 MiB that the supervisor holds. Use --store" in ends(job, "Failed").cause.message


def test_s3_uploads_in_parts_and_lists_in_pages(bucket, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * 2**20)
    store, content = S3Store(f"s3://{bucket}/a b", S3_SPELLING), os.urandom(11 * 2**20)
    version = store.put("large", io.BytesIO(content))
    for number in range(1001):
        store.put(f"small/{number}", io.BytesIO(b""))

    versions = store.versions()
    assert (len(versions), versions["large"]) == (1002, version)
    assert SERVER.request("GET", f"{bucket}/a b/large") == content
