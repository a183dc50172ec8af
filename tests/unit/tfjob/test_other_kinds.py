"""PyTorchJobs and JAXJobs."""

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.config.plans import plan
from tests.unit.files import problems, write
from tests.unit.tfjob.manifests import checked, planned, pod, saved
from tfrun.runtime.agent import launch


def manifest(framework, entries, container=(), **spec):
    template = pod(name=framework, **dict(container))
    specs = {role: {"replicas": count, "template": template} for role, count in entries.items()}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": {"pytorch": "PyTorchJob", "jax": "JAXJob"}[framework],
        "metadata": {"name": "fit"},
        "spec": {f"{framework}ReplicaSpecs": specs, **spec},
    }


def test_a_pytorchjobs_command_runs_once_a_pod_with_the_master_first():
    container = {"command": ["torchrun", "--node_rank=$(RANK)", "--nproc_per_node=$(PET_NPROC_PER_NODE)", "fit.py"]}
    job = manifest("pytorch", {"Worker": 2, "Master": 1}, container, nprocPerNode="4")
    spec = planned(job, backend="k8s").spec
    assignment = launch.assignment_of(spec, "worker-1")

    assert checked(job).warnings == []
    assert (spec.framework, spec.policy.deciders, launch.ranks_to_start(assignment)) == ("pytorch", ("master",), 0)
    command = launch.command_line(assignment, {"worker": ["b:1", "c:1"], "master": ["a:1"]}, "python")
    assert command[1:3] == ["--node_rank=2", "--nproc_per_node=4"]


def test_with_no_number_torchrun_is_told_of_the_pods_gpus():
    job = manifest("pytorch", {"Worker": 2}, {"resources": {"limits": {"nvidia.com/gpu": 8}}}, nprocPerNode="auto")
    assert planned(job, backend="k8s").spec.roles[0].procs == 8


def test_a_jaxjob_gets_kubeflows_variables():
    assignment = launch.assignment_of(planned(manifest("jax", {"Worker": 2})).spec, "worker-1")
    variables = launch.task_variables(assignment, {"worker": ["a:7", "b:8"]}, 1)

    names = ("COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID")
    assert [variables[name] for name in names] == ["a", "7", "2", "1"]


def test_what_cannot_be_honoured_is_said():
    assert "JAX has no role ps" in str(problems(planned, manifest("jax", {"Worker": 1, "PS": 1})))
    assert "from 1 to 9999" in str(problems(planned, manifest("pytorch", {"Worker": 1}, nprocPerNode="many")))
    (warning,) = checked(manifest("pytorch", {"Worker": 1}, elasticPolicy={"maxReplicas": 4})).warnings
    assert "elasticPolicy: not honoured" in warning


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_it_converts_to_a_job_file_and_not_to_a_tfjob(framework):
    path = saved(manifest(framework, {"Worker": 3}, {"resources": {"limits": {"nvidia.com/gpu": 2}}}))
    spec = plan(file=write("job.yaml", tfrun("convert", path, "--to", "job").stdout), backend="k8s").spec
    refused = tfrun("convert", path, "--to", "tfjob")

    assert (spec.framework, spec.counts, spec.roles[0].procs) == (framework, {"worker": 3}, 1)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "which a TFJob cannot run" in refused.stderr


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_with_no_master_success_waits_for_every_worker(framework):
    assert planned(manifest(framework, {"Worker": 2})).spec.policy.deciders == ("worker",)
