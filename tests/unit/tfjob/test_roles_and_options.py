"""A TFJob's roles, containers and annotations, as `check`, `run` and `convert` take them."""

import json

import pytest

from tests.unit.cli.command import dry_run, tfrun
from tests.unit.config.plans import plan, plan_of_file
from tests.unit.files import problems, write
from tests.unit.tfjob.manifests import checked, listed, planned, pod, saved, tfjob
from tfrun.client.converting import convert
from tfrun.config.writing import as_yaml
from tfrun.core.causes import Ending, classify
from tfrun.frameworks.tensorflow import TENSORFLOW

ALL_REDUCE = "tf.distribute.MultiWorkerMirroredStrategy()\n"


def annotated(notes, entries=None):
    manifest = tfjob(entries)
    manifest["metadata"]["annotations"] = {f"tfrun/{key}": value for key, value in notes.items()}
    return manifest


def test_several_containers_need_one_named_tensorflow():
    template = pod(name="helper")
    template["spec"]["containers"].append({"name": "trainer", "image": "demo/b:1"})
    manifest = tfjob({"Worker": {"template": template}})
    (said,) = checked(manifest).warnings

    assert said.startswith("tfjob.yaml:12: containers: Worker has helper and trainer, and none is named tensorflow.")
    assert problems(planned, manifest) == problems(planned, manifest, backend="k8s") == [said]
    assert [problems(convert, saved(manifest), [], [], to_tfjob) for to_tfjob in (True, False)] == [[said]] * 2
    assert planned(tfjob({"Worker": {"template": pod(name="only")}})).spec.counts == {"worker": 1}


def test_two_evaluators_are_refused_at_their_line():
    manifest = tfjob({"Worker": {}, "Evaluator": {"replicas": 2}})
    line = json.dumps(manifest, indent=1).splitlines().index('    "replicas": 2') + 1
    said = f"tfjob.yaml:{line}: replicas: TensorFlow allows one evaluator, and the job has 2. Write `replicas: 1`."

    assert problems(planned, manifest) == checked(manifest).warnings == [said]
    assert problems(convert, saved(manifest), [], [], False)[0].startswith(said)
    assert problems(plan_of_file, "script: train.py\nroles:\n  evaluator:\n    count: 2\n")[0].startswith("job.yaml:4:")


def test_a_master_is_pointed_out_before_the_start():
    manifest = tfjob({"Master": {"template": pod(command=["python", "train.py"])}, "Worker": {}})
    assert "If the job uses one, add --chief" in checked(manifest).warnings[0]
    assert "If the job uses one, add --chief" in planned(manifest, backend="k8s").warnings[0]
    write("train.py", ALL_REDUCE)
    for warnings in (checked(manifest).warnings, planned(manifest).warnings):
        assert "train.py uses MultiWorkerMirroredStrategy, which refuses the role master. Add --chief" in warnings[0]
    assert "role master" not in str(planned(manifest, chief=True).warnings)
    write("train.py", "tf.estimator.train_and_evaluate()\n")
    assert checked(manifest).warnings == []


def test_chief_takes_the_masters_place():
    entries = {"template": pod(command=["lead"])}, {"tfReplicaType": "WORKER", "template": pod()}
    spec = planned(listed(*entries, terminationPolicy={"chief": {"replicaName": "MASTER"}}), chief=True).spec
    assert (spec.counts, spec.policy.deciders) == ({"chief": 1, "worker": 1}, ("chief-0",))
    assert spec.roles[0].program.target == "lead"

    spec = plan_of_file("script: train.py\nroles: {master: {cpus: 3}}", chief=True).spec
    assert (spec.counts, spec.roles[0].cpus) == ({"chief": 1, "worker": 2}, 3)
    assert "both a Chief and a Master" in problems(planned, tfjob({"Master": {}, "Chief": {}}), chief=True)[0]


def test_check_reads_a_tfjobs_script_if_it_is_here_and_a_cluster_run_does_not():
    write("train.py", "tf.distribute.ParameterServerStrategy(resolver)\n")
    manifest = tfjob({"Worker": {"template": pod(command=["python", "train.py"])}, "PS": {}})
    assert checked(manifest).warnings[0].endswith("has no chief, so it may wait for ever. Add --chief.")
    assert planned(manifest, backend="k8s").warnings == []


def test_gpu_limits_hold_on_this_machine():
    template = pod(resources={"limits": {"nvidia.com/gpu": 1}})
    path = saved(tfjob({"Worker": {"replicas": 2, "template": template}, "PS": {"template": template}}))

    refused = tfrun("--dry-run", "-f", path, CUDA_VISIBLE_DEVICES="0")
    assert (refused.returncode, "needs 3 GPUs" in refused.stderr, "--gpus 0" in refused.stderr) == (2, True, True)
    tasks, _ = dry_run("-f", path, CUDA_VISIBLE_DEVICES="0,1,2,3,4")
    assert [task["env"]["CUDA_VISIBLE_DEVICES"] for task in tasks.values()] == ["0", "1", "2"]
    assert "CPU only" in dry_run("-f", path, "--gpus", "0")[1]


def test_annotations_that_are_options_are_honoured():
    notes = {"evaluator-in-cluster": "false", "keras-patch": "false", "retry-on": "3, 75", "hang-timeout": "2m"}
    manifest = annotated({**notes, "agent": "true"}, {"Worker": {}, "Evaluator": {}})
    spec = planned(manifest).spec

    assert checked(manifest).warnings == []
    assert (spec.evaluator_in_cluster, spec.keras_patch, spec.policy.hang_timeout_s) == (False, False, 120)
    actions = [
        spec.policy.action_for(classify(TENSORFLOW.errors, "worker-0", 1, Ending(0, code))) for code in (3, 4, 75)
    ]
    assert actions == ["restart", "fail", "restart"]
    assert planned(manifest, evaluator_in_cluster=True).spec.evaluator_in_cluster is True
    (job,), _ = convert(saved(manifest), [], [], False)
    assert (job["evaluator_in_cluster"], job["no_keras_patch"], job["retry_on"]) == (False, True, [3, 75])


@pytest.mark.parametrize(("notes", "seconds"), [({}, 10), ({"linger": "5m"}, 300), ({"linger": "0"}, 0)])
def test_the_other_workers_get_the_time_that_the_operator_gives_them(notes, seconds):
    assert planned(annotated(notes, {"Worker": {"replicas": 2}})).spec.policy.linger_s == seconds


def test_other_annotations_are_named():
    assert checked(annotated({"sidecar-grace": "1s", "retry_on": "3"})).warnings == [
        "tfjob.yaml:6: annotations: tfrun/sidecar-grace: not honoured: it is for the operator.",
        "tfjob.yaml:6: annotations: tfrun/retry_on: not honoured: Did you mean tfrun/retry-on?",
    ]
    assert problems(planned, annotated({"retry-on": "0"}))[0].startswith("tfjob.yaml:6: annotations: tfrun/retry-on:")


@pytest.mark.parametrize("keep", ["2h", "never", "0"])
def test_options_survive_conversion(keep):
    write("earlier/model")
    flags = {"script": write("train.py"), "workers": "2", "chief": True, "ps": "1", "evaluator": True, "image": "a:1"}
    flags.update(retry_on=["3", "75"], no_keras_patch=True, resume="./earlier", keep=keep, name="fit", backend="k8s")
    pairs = [pair for pair in flags.items() if pair[0] != "script"]
    before = plan(**flags)

    after = plan(file=write("job.yaml", as_yaml(convert("train.py", [], pairs, False)[0])))
    assert (after.spec, after.options.keep) == (before.spec, {"2h": 7200, "never": None, "0": 0}[keep])

    (manifest,), warnings = convert("train.py", [], pairs, True)
    assert manifest["metadata"]["annotations"] == {
        "tfrun/evaluator-in-cluster": "false",
        "tfrun/keras-patch": "false",
        "tfrun/retry-on": "3,75",
    }
    assert "no such setting: --resume" in str(warnings)
