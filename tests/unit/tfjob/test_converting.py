import json

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.files import write
from tests.unit.tfjob.manifests import checked, listed, planned, pod, saved, tfjob


def converted(*args):
    done = tfrun("convert", *args)
    assert done.returncode == 0, done.stderr
    return done


def test_an_old_tfjob_becomes_v1_with_its_port():
    old = listed({"template": pod(), "tfPort": 3333}, cleanupPodPolicy="All", tensorboard={"logDir": "/logs"})
    done = converted(saved(old), "--to", "tfjob", "-o", "json")
    spec = json.loads(done.stdout)["spec"]
    assert spec["runPolicy"] == {"cleanPodPolicy": "All"}
    assert spec["tfReplicaSpecs"]["Master"]["template"] == pod(ports=[{"name": "tfjob-port", "containerPort": 3333}])
    assert "tensorboard: not carried" in done.stderr


def test_a_tfjob_becomes_a_job_file_that_names_what_is_lost():
    mounts = [{"name": "data", "mountPath": "/data"}]
    own = pod(workingDir="/srv", volumeMounts=mounts, resources={"limits": {"memory": "2Gi"}})
    own["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "sets"}}]
    done = converted(saved(tfjob({"Chief": {"template": own}})), "--to", "job")
    plan = planned(done.stdout)
    assert (plan.spec.counts, plan.spec.roles[0].memory_bytes, plan.options.max_restarts) == ({"chief": 1}, 2**31, 0)
    assert plan.options.mount == [{"claim": "sets", "path": "/data", "read_only": False}]
    assert "not carried for chief: workingDir." in done.stderr


def test_a_script_becomes_either_with_its_options():
    flags = [write("train.py"), "-w", "3", "--ps", "1", "-i", "demo/fit:2", "-e", "FAST=on", "--pip", "scipy"]
    done = converted(*flags, "--to", "tfjob", "--", "--tag", "$(x)")
    assert (checked(done.stdout).roles, checked(done.stdout).warnings) == ({"worker": 3, "ps": 1}, [])
    assert planned(done.stdout).spec.roles[0].program.args == ("train.py", "--tag", "$(x)")
    assert 'value: "on"' in done.stdout
    assert "--pip" in done.stderr
    assert checked(converted(*flags, "--to", "job").stdout).roles == {"worker": 3, "ps": 1}


def test_no_character_is_lost_to_the_terminals_encoding():
    source = saved(tfjob({"Worker": {"template": pod(args=["Zoë 报"])}}))

    assert "Zoë 报" in tfrun("convert", source, "--to", "tfjob", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize("to", ["job", "tfjob"])
def test_an_env_file_is_named_and_its_values_are_never_printed(to):
    write(".env", "TOKEN=hunter2\nMODE=slow\n")
    done = tfrun("convert", write("train.py", ""), "--to", to, "-i", "image", "--env-file", ".env", "-e", "MODE=fast")

    assert done.returncode == 0, done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert "fast" in done.stdout
    assert ".env" in (done.stdout if to == "job" else done.stderr)


@pytest.mark.parametrize(
    "settings",
    [
        "backend: yarn\nmaster_memory: 2Gi",
        "backend: yarn\nnode_label: gpu",
        "backend: yarn\nenvironment: node:/opt/env",
        "backend: yarn\nenvironment: node:/opt/env\ntensorboard: true",
        "backend: yarn\nroles: {worker: {pip: [scipy], requirements: pins.txt}}",
        "backend: slurm\nsbatch: [--qos=high, -C a100, --comment=two words]",
    ],
)
def test_a_converted_job_file_has_the_same_settings(settings):
    write("train.py")
    write("pins.txt", "numpy\n")
    original = f"script: train.py\nworkers: 2\n{settings}\n"
    before, after = planned(original), planned(converted(saved(original), "--to", "job").stdout)

    assert vars(after.options) == vars(before.options)
    for name in ("node_label", "environment", "pip", "requirements"):
        assert after.of_role("worker", name) == before.of_role("worker", name)
    if before.options.tensorboard:
        assert after.of_role("tensorboard", "environment") == "node:/opt/env"


def test_a_role_that_was_turned_off_stays_off_under_the_projects_file():
    write("train.py")
    write("tfrun.yaml", "ps: 2\nchief: true\n")
    document = converted(saved("script: train.py\nworkers: 2\nps: 0\nchief: false\n"), "--to", "job").stdout
    assert planned(document).spec.counts == {"worker": 2}


def test_a_variable_that_an_env_file_would_win_back_is_named_without_its_value():
    write("train.py")
    write("a.env", "TOKEN=hunter2\nOTHER=1\n")
    done = converted(saved("script: train.py\nroles: {worker: {env_file: a.env}}\n"), "-e", "TOKEN=new", "--to", "job")
    assert "TOKEN is set in several places" in done.stderr
    assert "OTHER" not in done.stderr and "hunter2" not in done.stdout + done.stderr


def test_a_tfjob_gets_the_timeouts_as_annotations_and_names_what_was_turned_off():
    flags = ("--start-timeout", "none", "--hang-timeout", "20m", "--grace", "0", "--disk", "5Gi", "-i", "a")
    done = converted(*flags, "--to", "tfjob", "-o", "json", saved(f"script: {write('t.py')}\nargs: ['{{output_dir}}']"))
    annotations = json.loads(done.stdout)["metadata"]["annotations"]
    assert annotations == {"tfrun/start-timeout": "none", "tfrun/hang-timeout": "1200s"}
    assert "no such setting: --grace." in done.stderr and "does not fill in {output_dir}" in done.stderr
