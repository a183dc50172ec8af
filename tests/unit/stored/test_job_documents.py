"""Each backend's job.json, in every format that a release has written."""

import base64
import json
import shutil
from pathlib import Path

import pytest

import tfrun
from tests.unit.stored.test_kubernetes_objects import StoredCluster
from tests.unit.yarn.test_stored import stored_job
from tfrun.backends import home
from tfrun.backends.kubernetes.pod.layout import PodDocument
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.local.document import LocalDocument
from tfrun.backends.submitting import first_status
from tfrun.backends.yarn.container.layout import YarnDocument
from tfrun.core.job import JobSpec
from tfrun.runtime.record.documents import UnreadableRecord, write_document
from tfrun.runtime.record.job_document import JOB_FORMAT, read_job, upgraded

FORMAT_1, FORMAT_2 = Path(__file__).with_name("format-1"), Path(__file__).with_name("format-2")
KINDS = {"local": LocalDocument, "kubernetes": PodDocument, "yarn": YarnDocument}
STORES = {
    "local": "/home/user/runs/sample",
    "kubernetes": "pvc://data/runs/sample",
    "yarn": "hdfs://cluster/runs/sample",
}


def supervisors_secret(cluster):
    (data,) = [each["data"] for each in cluster.objects if each["kind"] == "Secret" and "job.json" in each["data"]]
    return data


def format_1(backend):
    if backend == "kubernetes":
        return json.loads(base64.b64decode(supervisors_secret(StoredCluster())["job.json"]))
    return json.loads((FORMAT_1 / {"local": "home", "yarn": "yarn"}[backend] / "jobs/sample/job.json").read_text())


def format_2(backend):
    return read_job(str(FORMAT_2 / backend / "job.json"))


@pytest.mark.parametrize("backend", KINDS)
def test_format_2_has_every_key_that_its_backend_reads(backend):
    assert KINDS[backend].__annotations__.keys() - format_2(backend).keys() == set()


@pytest.mark.parametrize("backend", KINDS)
def test_format_2_gives_its_job_and_its_first_status(backend):
    document = format_2(backend)
    spec, status = JobSpec.from_plain(document["spec"]), first_status(document)
    (role,) = spec.roles

    assert (spec.framework, spec.counts, spec.policy.trainers) == (
        "tensorflow",
        {"worker": 1},
        ("chief", "master", "worker"),
    )
    assert (role.program.target, role.program.args, role.env) == ("train.py", ("--lr", "0.1"), {"MODE": "on"})
    assert (status.name, status.backend, status.state) == ("sample", backend, "Pending")
    assert status.outputs == f"{STORES[backend]}/outputs"


@pytest.mark.parametrize("backend", ["local", "yarn"])
def test_a_record_of_format_2_gives_its_store_and_its_settings(backend):
    folder = shutil.copytree(FORMAT_2 / backend, home.job_dir("sample"))
    write_document(f"{folder}/status.json", first_status(format_2(backend)).to_record())
    job = stored_job(home.home_dir()) if backend == "yarn" else tfrun.get("sample").backend.open("sample")
    stored, saved = job.store_folder(), job.saved(restore_code=False)

    assert (stored.url, stored.run_id) == (STORES[backend], format_2(backend)["run_id"])
    assert (saved.cwd, saved.settings["env"]) == ("/home/user/project", {"MODE": "on"})
    assert saved.settings["program"]["target"] == "/home/user/project/train.py"


def test_a_held_job_of_format_2_gives_its_code_with_the_changes():
    shutil.copytree(FORMAT_2 / "yarn-held", home.job_dir("sample"))

    assert stored_job(home.home_dir()).code() == {"kept.py": b"", "train.py": b"print('edited')\n"}


def test_a_secret_of_format_2_gives_its_store_and_its_settings():
    cluster = StoredCluster()
    supervisors_secret(cluster)["job.json"] = base64.b64encode((FORMAT_2 / "kubernetes/job.json").read_bytes())
    document = JobObjects.find(cluster, "sample").document()

    assert (document["store"], document["submitted"]["cwd"]) == (STORES["kubernetes"], "/home/user/project")
    assert document["submitted"]["settings"]["image"] == "demo/train:1"


def test_a_later_format_is_refused():
    write_document("job.json", {**format_2("local"), "format": JOB_FORMAT + 1})

    with pytest.raises(UnreadableRecord, match="newer"):
        read_job("job.json")


@pytest.mark.parametrize(
    ("backend", "run_id", "outputs", "project"),
    [
        ("local", "a079b677b015cfb5", "/ROOT/home/jobs/sample/outputs", "/ROOT/project"),
        ("kubernetes", "bb45443625ee", "the supervisor's pod (tfrun fetch sample)", "/ROOT/project"),
        (
            "yarn",
            "application_1798193707670_0001",
            "hdfs://cluster/user/alice/.tfrun/jobs/sample/outputs",
            "/home/alice/project",
        ),
    ],
)
def test_format_1_says_the_same_once_upgraded(backend, run_id, outputs, project):
    old, new = format_1(backend), upgraded(format_1(backend))
    policy = JobSpec.from_plain(new["spec"]).policy

    assert (new["format"], new["backend"]) == (JOB_FORMAT, backend)
    assert (new["store"], new["run_id"], new["outputs"]) == (None, run_id, outputs)
    assert new["submitted"] == {"settings": old.get("submitted", old)["settings"], "cwd": project, "root": project}
    assert policy.trainers == policy.deciders == ("chief", "master", "worker")
    assert (policy.followers, policy.expendable) == (("evaluator",), ("worker",))
    assert old["spec"]["policy"].items() <= new["spec"]["policy"].items()
    assert upgraded(new) == new


@pytest.mark.parametrize(
    ("backend", "changes", "store"),
    [
        ("local", {"store_dir": "/runs/sample"}, "/runs/sample"),
        ("kubernetes", {"store": {"url": "s3://runs/sample"}}, "s3://runs/sample"),
        ("yarn", {"store": "hdfs://cluster/runs/sample"}, "hdfs://cluster/runs/sample"),
        ("yarn", {"store": "file:/runs/sample", "mounted_outputs": "/runs/sample/outputs"}, "/runs/sample"),
    ],
)
def test_format_1_keeps_its_store_once_upgraded(backend, changes, store):
    old = format_1(backend)
    old.get("local", old).update(changes)

    assert upgraded(old)["store"] == store


def test_the_note_of_a_job_that_was_brought_home_needs_no_upgrade():
    path = FORMAT_1 / "brought-home/jobs/sample/job.json"

    assert read_job(str(path)) == json.loads(path.read_text())
