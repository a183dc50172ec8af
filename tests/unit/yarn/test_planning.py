"""What a job asks of YARN, and what is refused, with no cluster and no Java."""

import json
import os
import tarfile

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.config.plans import plan, plan_of_file
from tests.unit.files import write
from tfrun.backends.pythons import Choice, choice_of
from tfrun.backends.yarn import admission, installation, pythons
from tfrun.backends.yarn.rendering import render
from tfrun.core.errors import BackendError, BadInput


@pytest.fixture(autouse=True)
def _no_hadoop(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("HADOOP_", "YARN_", "TFRUN_KEYTAB"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    write("train.py")


def on_yarn(**options):
    return plan(script="train.py", backend="yarn", **{"environment": "node:/opt/tf", **options})


def test_a_dry_run_shows_each_roles_container_and_no_secret():
    flags = "-b yarn --dry-run --ps 1 --cpus 2.5 --memory ps=3G --gpus 1 --node-label gpu --queue ml -e KEY=s3cret"
    acls = "--view-acl ann --view-acl @ml --view-acl bo --modify-acl *"
    done = tfrun(*flags.split(), *acls.split(), "--environment", "node:/opt/tf", "train.py")

    assert done.returncode == 0, done.stderr
    request = json.loads(done.stdout)
    sizes = {
        name: [role[key] for key in ("memory_mb", "vcores", "gpus", "label")] for name, role in request["roles"].items()
    }
    assert sizes == {"worker": [2048, 3, 1, "gpu"], "ps": [2862, 1, 0, None]}
    assert (request["queue"], request["acls"]) == ("ml", {"VIEW_APP": "ann,bo ml", "MODIFY_APP": "*"})
    assert "s3cret" not in done.stdout + done.stderr
    assert "need one shared folder" in done.stderr


def test_a_roles_environment_wins_and_the_jobs_packages_are_for_the_rest():
    text = (
        "script: train.py\npip: [keras]\nroles:\n  worker: {environment: gpu.tar.gz}\n  ps: {pip: six}\n  chief: {}\n"
    )
    job = plan_of_file(text, backend="yarn")

    assert {role: choice_of(job, role) for role in job.spec.counts} == {
        "chief": Choice(pip=("keras",)),
        "worker": Choice(archive=os.path.abspath("gpu.tar.gz")),
        "ps": Choice(pip=("six",)),
    }


def test_an_environments_path_may_hold_an_equals_sign():
    job = on_yarn(environment="hdfs:///envs/day=3/tf.pex", tensorboard=True)

    assert {choice_of(job, role).archive for role in job.spec.counts} == {"hdfs:///envs/day=3/tf.pex"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pip": "six"}, "cannot add to it"),
        ({"store": "pvc://claim"}, "--store: YARN cannot use pvc://claim"),
        ({"input": "data=s3://bucket/x"}, "s3a://"),
        ({"lost_timeout": "1s"}, "--lost-timeout"),
        ({"master_memory": "100Mi"}, "384Mi or more"),
        ({"node_label": "a b"}, "--node-label: 'a b' cannot be used here"),
        ({"view_acl": "ann,bo"}, "one at a time"),
        ({"name_node": "warehouse"}, "hdfs://warehouse"),
        ({"environment": "node:venv"}, "from the root"),
        ({"python": "no-such-python"}, "no-such-python was not found"),
    ],
)
def test_bad_options_are_refused_with_the_fix(options, words):
    with pytest.raises(BadInput) as refusal:
        render(on_yarn(**options))

    assert words in str(refusal.value)


def test_a_keytab_in_the_project_is_not_sent_to_the_tasks():
    code = render(on_yarn(keytab=write("me.keytab", "key"), principal="me")).details.project.code
    code.file.seek(0)

    with tarfile.open(fileobj=code.file) as archive:
        assert archive.getnames() == ["train.py"]


def test_hdfs_in_the_script_its_arguments_or_its_variables_is_noticed():
    assert not pythons.mentions_hdfs(on_yarn(store="hdfs:///runs", input="data=hdfs:///data"))
    assert pythons.mentions_hdfs(on_yarn(args=["--model-dir=hdfs:///model"]))
    assert pythons.mentions_hdfs(on_yarn(env="DATA=viewfs://root/data"))
    write("train.py", "open_shards('hdfs:///data')")
    assert pythons.mentions_hdfs(on_yarn())


def test_every_problem_with_the_clusters_limits_is_named_together():
    limits = admission.Limits(4096, 4, labels=frozenset(["gpu"]), queue=admission.Queue("ml", labels=frozenset()))
    fits = {"memory_mb": 4096, "vcores": 4, "gpus": 0, "label": None}
    too_much = {"memory_mb": 4097, "vcores": 5, "gpus": 1, "label": "gpu"}

    assert admission.problems(limits, "ml", {"worker": fits}, 4096) == []
    found = admission.problems(limits, "ml", {"worker": fits, "ps": too_much}, 5000)
    assert [problem.partition(":")[0] for problem in found] == [
        "--master-memory", "--memory", "--cpus", "--gpus", "--node-label",
    ]  # fmt: skip


def test_no_configuration_is_refused_with_exit_code_3():
    done = tfrun("-b", "yarn", "--environment", "node:/opt/tf", "train.py")

    assert done.returncode == 3
    assert "Set HADOOP_CONF_DIR" in done.stderr
    assert "Traceback" not in done.stderr


def test_java_and_the_jars_are_found_as_hadoop_finds_them(tmp_path, monkeypatch):
    monkeypatch.delenv("HADOOP_CONF_DIR")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HADOOP_HOME", os.path.abspath("hadoop"))
    monkeypatch.setenv("JAVA_HOME", os.path.abspath("jdk"))
    conf_dir = os.path.dirname(os.path.abspath(write("hadoop/etc/hadoop/yarn-site.xml")))

    with pytest.raises(BackendError, match="jdk, which has no bin/java"):
        installation.find()
    os.chmod(write("jdk/bin/java"), 0o755)
    with pytest.raises(BackendError, match="HADOOP_CLASSPATH"):
        installation.find()
    os.chmod(write("hadoop/bin/hadoop", "#!/bin/sh\necho a warning\necho '/jars/*:/more.jar'\n"), 0o755)
    assert installation.find().classpath == (conf_dir, "/jars/*", "/more.jar")


def test_a_hadoop_that_is_too_old_is_refused():
    admission.check_version("3.1.1.7.1.7.0-551")
    with pytest.raises(BackendError, match=r"Hadoop 2\.10\.2, and tfrun needs 3\.1"):
        admission.check_version("2.10.2")
