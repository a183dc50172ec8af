"""The command line on YARN: data on HDFS, shipped packages, and what is refused before any upload."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import ends, texts, unique_name, wait_for_line, write_script
from tests.local.commands import cli, cli_json, detached
from tests.storage.contract import StoreContract
from tfrun.backends.yarn.backend import open_hadoop
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles
from tfrun.client.pruning import clear_caches


def test_inputs_come_from_hdfs_and_outputs_and_logs_go_to_a_store_there(backend, jobs):
    folder = f"/user/alice/{unique_name()}"
    backend.cluster.hdfs.write(f"{folder}/shards/deep/part-0", b"1,2")
    backend.cluster.hdfs.write(f"{folder}/words", b"cat")
    source = """
        inputs = Path(os.environ["TFRUN_INPUT_DIR"])
        print((inputs / "data/deep/part-0").read_text(), (inputs / "words").read_text())
        print(os.environ["HADOOP_USER_NAME"], "*" in os.environ["CLASSPATH"], "hadoop-hdfs" in os.environ["CLASSPATH"])
        print(any(os.path.exists(f"{each}/libjvm.so") for each in os.environ["LD_LIBRARY_PATH"].split(":")))
        print(*os.listdir(inputs / "data/deep"))
        (OUTPUTS / "model").write_text("weights")
        (OUTPUTS / "empty").touch()
    """
    inputs = {"data": f"hdfs://{folder}/shards", "words": f"{backend.cluster.hdfs_url}{folder}/words"}
    store = f"/tmp/{unique_name()}"
    job = jobs.start(source, workers=1, input=inputs, store=f"hdfs://{store}")
    status = ends(job, "Succeeded")

    assert texts(job) == ["1,2 cat", "alice False True", "True", "part-0"]
    assert status.outputs == f"{backend.cluster.hdfs_url}{store}/{job.name}/outputs"
    assert backend.cluster.hdfs.read(f"{store}/{job.name}/outputs/model") == b"weights"
    assert b"1,2 cat" in backend.cluster.hdfs.read(f"{store}/{job.name}/logs/000001.jsonl")
    assert job.outputs() == {"empty": 0, "model": 7}
    assert backend.cluster.hdfs.status(f"/user/alice/.tfrun/jobs/{job.name}")["permission"] == "700"
    job.delete(outputs=True)
    assert backend.cluster.hdfs.list(store) == []


def test_a_role_has_its_own_packages_and_a_second_job_uploads_nothing(backend, monkeypatch):
    script = write_script(
        """
        import importlib.util
        print(*(name for name in ("six", "idna", "pytest") if importlib.util.find_spec(name)))
        """
    )
    job = tfrun.Job(script=script, backend="yarn", pip="six", roles={"chief": {"pip": "idna"}, "worker": {"count": 1}})

    first = tfrun.submit(job)
    ends(first, "Succeeded")
    assert (texts(first, "chief"), texts(first, "worker")) == (["idna"], ["six"])

    written, create = [], HadoopFiles.create
    monkeypatch.setattr(HadoopFiles, "create", lambda files, url: written.append(url) or create(files, url))
    Path(script).write_text("print('edited')")
    second = tfrun.submit(job)
    ends(second, "Succeeded")
    assert texts(second) == ["edited"] * 2
    assert [url.rpartition("/")[2] for url in written] == ["job.json", "status.json", "code.tar.gz"]


def test_the_verbs_need_only_the_name(backend):
    script = write_script("print('as first written'); os.path.exists('stay') and hold()")
    Path("stay").touch()
    job = detached("-b", "yarn", "-w", "1", "--environment", f"node:{sys.prefix}", "-e", "WORD=s3cret", script)
    name = job.name
    wait_for_line(job, "holding", "worker-0")

    command = ["tfrun", "exec", name, "worker-0", "--", "sh", "-c", 'cat; ls stay; echo "$WORD" >&2; exit 7']
    beside = subprocess.run(command, input="piped\n", capture_output=True, text=True)
    assert (beside.returncode, beside.stdout, beside.stderr) == (7, "piped\nstay\n", "s3cret\n")
    assert job.exec("worker-0", ["no-such-program"], print) == 127
    assert [each["state"] for each in cli_json("status") if each["name"] == name] == ["Running"]
    assert "s3cret" not in json.dumps(backend.cluster.applications(name)) + backend.cluster.container_logs(
        backend.application_id(job)
    )

    job.cancel()
    Path(script).write_text("print('edited')")
    again = cli("rerun", name, "--exclude", "stay")
    assert "[worker-0] as first written" in again.stdout


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"memory": "9Gi"}, "Use --memory worker=8192Mi or less"),
        ({"input": {"data": "hdfs:///no/such"}}, "there is nothing at hdfs:///no/such"),
    ],
)
def test_what_the_cluster_cannot_give_is_refused_before_any_upload(backend, monkeypatch, options, fix):
    staging = f"/tmp/{unique_name()}"
    monkeypatch.setenv("TFRUN_STAGING_DIR", staging)
    name = unique_name()

    with pytest.raises(tfrun.BadInput) as refusal:
        tfrun.submit(tfrun.Job(script=write_script("pass"), backend="yarn", name=name, **options))

    assert fix in str(refusal.value)
    assert backend.cluster.hdfs.list(staging) == []
    assert backend.cluster.applications(name) == []


def test_an_input_that_the_user_may_not_read_is_refused(backend, jobs):
    hdfs, folder = backend.cluster.hdfs, f"/tmp/{unique_name()}"
    for name in ("closed/rows", "private", "open"):
        hdfs.write(f"{folder}/{name}", b"1")
    hdfs.set_permission(f"{folder}/closed", "700")
    hdfs.set_permission(f"{folder}/private", "600")
    inputs = {"folder": "closed", "inner": "closed/rows", "file": "private", "fine": "open"}

    with pytest.raises(tfrun.BadInput) as refusal:
        jobs.start("pass", input={name: f"hdfs://{folder}/{path}" for name, path in inputs.items()})

    assert re.findall(r"--input (\w+): alice may not read", str(refusal.value)) == ["folder", "inner", "file"]


def test_an_input_whose_name_a_nodes_shell_would_change_is_refused(backend, jobs):
    folder = f"/tmp/{unique_name()}$"
    inputs = {"dollar": "in$usd.csv", "quote": 'a"b', "plain": "a b#1.csv"}
    for file in inputs.values():
        backend.cluster.hdfs.write(f"{folder}/{file}", b"1")

    with pytest.raises(tfrun.BadInput) as refusal:
        jobs.start("pass", input={name: f"hdfs://{folder}/{file}" for name, file in inputs.items()})

    assert re.findall(r"--input (\w+): .* has a (.)\. Rename it", str(refusal.value)) == [
        ("dollar", "$"),
        ("quote", '"'),
    ]


def test_an_interrupted_submission_leaves_nothing_and_a_killed_ones_folder_goes_after_a_day(backend, jobs, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfrun.backends.yarn.submission._hand_over", interrupt)
    staging, store = f"/tmp/{unique_name()}", f"/tmp/{unique_name()}"
    monkeypatch.setenv("TFRUN_STAGING_DIR", staging)

    with pytest.raises(KeyboardInterrupt):
        jobs.start("pass", store=f"hdfs://{store}")

    assert backend.cluster.hdfs.list(f"{staging}/jobs") == []
    assert backend.cluster.hdfs.list(store) == []

    backend.cluster.hdfs.make_folder(f"{staging}/jobs/.application_1_1", owner="alice")
    backend.cluster.hdfs.write(f"{staging}/jobs/.application_1_1/keytab", b"key")
    assert tfrun.jobs(backend="yarn") == []
    assert backend.cluster.hdfs.list(f"{staging}/jobs") == [".application_1_1"]
    monkeypatch.setattr("tfrun.backends.yarn.backend._UNSUBMITTED_KEPT_S", -60)
    tfrun.jobs(backend="yarn")
    assert backend.cluster.hdfs.list(f"{staging}/jobs") == [".application_1_1"]
    clear_caches({"backend": "yarn"}, 86400, dry_run=False)
    assert backend.cluster.hdfs.list(f"{staging}/jobs") == []


def test_prune_clears_the_cache_of_what_no_job_uses(backend, jobs, monkeypatch):
    staging = f"/tmp/{unique_name()}"
    monkeypatch.setenv("TFRUN_STAGING_DIR", staging)
    job = jobs.start("hold()", workers=1)
    used = backend.cluster.hdfs.list(f"{staging}/cache")
    backend.cluster.hdfs.write(f"{staging}/cache/unused.tar.gz", b"old")

    assert cli_json("prune", "-b", "yarn", "--older-than", "1h")["cleared"] == []
    (cleared,) = cli_json("prune", "-b", "yarn", "--older-than", "0")["cleared"]
    assert cleared.endswith("/cache/unused.tar.gz") and backend.cluster.hdfs.list(f"{staging}/cache") == used
    jobs.go(job, "worker-0")
    ends(job, "Succeeded")


class TestHdfs(StoreContract):
    @pytest.fixture
    def store(self, cluster):
        return open_hadoop(f"{cluster.hdfs_url}/user/alice/{unique_name()}", {})

    def test_names_with_colons_come_back_as_they_were(self, store, cluster):
        names = ["12:30", "12%3A30", "%:", "run-12:30/model"]
        for name in names:
            store.write(name, name.encode())

        assert {name: store.read(name).decode() for name in store.list()} == {name: name for name in names}
        assert list(store.at("run-12:30").list()) == ["model"]
        folder = store.url.removeprefix(cluster.hdfs_url)
        assert [cluster.hdfs.read(f"{folder}/12{mark}30") for mark in ("%colon%", "%3A")] == [b"12:30", b"12%3A30"]
