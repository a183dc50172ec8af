"""PyTorchJobs and JAXJobs."""

import subprocess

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


def started(job_plan, task):
    """A task's command and variables."""
    spec = job_plan.spec
    cluster = {role: [f"{role}{index}.test:7" for index in range(count)] for role, count in spec.counts.items()}
    assignment = launch.assignment_of(spec, task)
    return launch.command_line(assignment, cluster, "python"), launch.environment({}, assignment, cluster, 1, [])


def output(job_plan, task):
    command, env = started(job_plan, task)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.strip()


def converted(job):
    return plan(file=write("job.yaml", tfrun("convert", saved(job), "--to", "job").stdout))


def with_env(command, **env):
    return {"command": command, "env": [{"name": name, "value": value} for name, value in env.items()]}


every_way = pytest.mark.parametrize(
    "plan_of", [planned, lambda job: planned(job, backend="k8s"), converted], ids=["local", "k8s", "converted"]
)
PAIR = {"Master": 1, "Worker": 1}


@every_way
def test_kubeflows_variables_win_over_the_containers_own(plan_of):
    own = with_env(["printenv", "RANK", "WORLD_SIZE", "MASTER_PORT"], RANK="0", WORLD_SIZE="1", MASTER_PORT="1")
    assert output(plan_of(manifest("pytorch", PAIR, own)), "worker-0").split() == ["1", "2", "7"]
    own = with_env(["printenv", "PROCESS_ID", "NUM_PROCESSES"], PROCESS_ID="0", NUM_PROCESSES="1")
    assert output(plan_of(manifest("jax", {"Worker": 2}, own)), "worker-1").split() == ["1", "2"]


@pytest.mark.parametrize("backend", ["local", "k8s"])
def test_with_no_master_a_container_keeps_its_own_world_size(backend):
    own = with_env(["printenv", "WORLD_SIZE", "MASTER_ADDR"], WORLD_SIZE="16", MASTER_ADDR="my-service")
    job = manifest("pytorch", {"Worker": 2}, own)
    assert output(planned(job, backend=backend), "worker-1").split() == ["16", "worker0.test"]
    assert "WORLD_SIZE" not in converted(job).spec.roles[0].env


@every_way
def test_the_first_tasks_host_and_port_become_tfruns(plan_of):
    words = "tcp://fit-master-0.team.svc.cluster.local:23456 --port 23456 fit-master-0:99 /fit-master-0 $(HEAD) $(NODE)"
    own = with_env(["sh", "-c", f'echo {words} "$URL" $(RANK)'], HEAD="fit-master-0", URL="$(HEAD):1", NODE="$(RANK)")
    job = manifest("pytorch", PAIR, own)

    assert checked(job).warnings == []
    expected = "tcp://master0.test:7 --port 7 master0.test:99 /fit-master-0 master0.test 1 master0.test:1 1"
    assert output(plan_of(job), "worker-0") == expected
    job = manifest("jax", {"Worker": 2}, {"command": ["echo", "fit-worker-0:6666", "it's $$5"]})
    assert output(plan_of(job), "worker-1") == "worker0.test:7 it's $5"


def test_a_name_that_only_looks_like_the_first_tasks_host_stays():
    own = with_env(["sh", "-c", "echo --run $EXP-master-0 fit-master-0/ckpt --host=$EXP-master-0"], EXP="a")
    assert (
        output(planned(manifest("pytorch", PAIR, own)), "worker-0")
        == "--run a-master-0 fit-master-0/ckpt --host=master0.test"
    )


def test_a_host_with_its_namespace_is_told_from_a_file():
    words = ["--master_addr=fit-master-0.ml", "$(HEAD)", "--skip=fit-master-0.pt"]
    own = with_env(["echo", *words], HEAD="fit-master-0.team")
    job = manifest("pytorch", PAIR, own)
    job["metadata"]["namespace"] = "team"

    assert output(planned(job), "worker-0") == "--master_addr=master0.test master0.test --skip=fit-master-0.pt"
    assert checked(job).warnings == []


def test_an_init_container_that_waits_for_kubeflows_host_earns_a_warning():
    job = manifest("pytorch", PAIR)
    wait = {"name": "wait", "image": "busybox", "command": ["sh", "-c", "until nslookup fit-master-0; do :; done"]}
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] = [wait]

    (warning,) = checked(job).warnings
    assert "fit-master-0 is a host only under Kubeflow" in warning and "Remove that from wait" in warning


@pytest.mark.parametrize(("line", "count"), [("fit --rank ${POD##*-}", 1), ("fit --run $POD | tee log", 0)])
def test_a_pods_name_that_is_taken_apart_earns_a_warning(line, count):
    env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    warnings = checked(manifest("pytorch", PAIR, {"command": ["sh", "-c", line], "env": env})).warnings

    assert ["takes its host's name apart" in warning for warning in warnings] == [True] * count


def test_a_master_that_names_itself_localhost_listens_for_the_others():
    job = manifest("pytorch", PAIR, {"command": ["echo", "--master_addr", "localhost"]})
    assert output(planned(job), "master-0") == "--master_addr master0.test"


@pytest.mark.parametrize(
    ("container", "said"),
    [
        ({"command": ["echo", "fit-worker-0:80"]}, "fit-worker-0 is a host only under Kubeflow"),
        (with_env(["true"], DB="db://me:word@fit-master-0"), "fit-master-0 is a host only under Kubeflow"),
        ({"command": ["sh", "-c", "fit --rank ${HOSTNAME##*-}"]}, "Use $RANK"),
        ({"command": ["sh", "-c", "fit --rank $(hostname | cut -d- -f3)"]}, "Use $RANK"),
    ],
)
def test_names_that_only_kubeflow_gives_earn_a_warning(container, said):
    job = manifest("pytorch", PAIR, container)
    assert said in checked(job).warnings[0]
    assert said in planned(job, backend="k8s").warnings[0]


@every_way
def test_an_elastic_job_meets_at_its_first_task_with_all_its_tasks(plan_of):
    command = ["sh", "-c", "echo --nnodes=1:4 --nnodes $MIN:${MAX} $(PET_RDZV_BACKEND) $PET_RDZV_ENDPOINT"]
    job = manifest("pytorch", {"Worker": 2}, {"command": command}, elasticPolicy={})
    assert output(plan_of(job), "worker-1") == "--nnodes=2 --nnodes 2 static worker0.test:7"


def test_torchrun_is_told_the_address_to_give_its_peers():
    assert started(planned(manifest("pytorch", PAIR)), "worker-0")[1]["PET_LOCAL_ADDR"] == "worker0.test"


SIZES = {"command": ["printenv", "WORLD_SIZE", "PET_NPROC_PER_NODE"]}


@pytest.mark.parametrize("backend", ["local", "k8s"])
@pytest.mark.parametrize(
    ("entries", "spec", "expected"),
    [
        (PAIR, {"nprocPerNode": "4"}, "8 4"),
        (PAIR, {"nprocPerNode": "cpu"}, "2 cpu"),
        ({"Worker": 2}, {"elasticPolicy": {"nProcPerNode": 3}}, "2 3"),
    ],
)
def test_the_numbers_of_processes_are_kubeflows(backend, entries, spec, expected):
    job = manifest("pytorch", entries, SIZES, **spec)
    assert output(planned(job, backend=backend), "worker-0").split() == expected.split()
    assert output(converted(job), "worker-0").split()[1] == expected.split()[1]


@pytest.mark.parametrize("command", [["python", "fit.py"], ["torchrun", "--nnodes=$(WORLD_SIZE)", "fit.py"]])
def test_a_command_that_takes_world_size_for_the_tasks_earns_a_warning(command):
    (warning,) = checked(manifest("pytorch", PAIR, {"command": command}, nprocPerNode="2")).warnings
    assert "WORLD_SIZE counts 2 processes for each task" in warning


def test_torchrun_counts_the_devices_that_tfrun_does_not():
    job = manifest("pytorch", PAIR, {**SIZES, "resources": {"limits": {"amd.com/gpu": 8}}})
    assert output(planned(job, backend="k8s"), "worker-0").split() == ["2", "auto"]


def test_a_master_may_have_fewer_gpus_than_the_workers():
    job = manifest("pytorch", PAIR, {"command": ["torchrun", "fit.py"], "resources": {"limits": {"nvidia.com/gpu": 4}}})
    job["spec"]["pytorchReplicaSpecs"]["Master"]["template"] = pod(name="pytorch", command=["torchrun", "fit.py"])

    for each in (planned(job, backend="k8s"), converted(job)):
        assert [started(each, task)[1]["PET_NPROC_PER_NODE"] for task in ("master-0", "worker-0")] == ["1", "4"]


def test_a_script_in_place_of_the_command_gets_nproc_per_node_ranks():
    job_plan = planned(manifest("pytorch", PAIR, nprocPerNode="3"), script=write("fit.py", "import torch"))
    env = started(job_plan, "worker-0")[1]

    assert launch.ranks_to_start(launch.assignment_of(job_plan.spec, "worker-0")) == 3
    assert (env["RANK"], env["WORLD_SIZE"]) == ("3", "6")


def test_a_launcher_that_is_told_of_other_nodes_earns_a_warning_on_the_cluster_too():
    job = manifest("pytorch", {"Worker": 3}, {"command": ["sh", "-c", "torchrun --nnodes=2 fit.py"]})

    assert "told of 2 nodes, and the job has 3 tasks" in checked(job).warnings[0]
    assert "told of 2 nodes, and the job has 3 tasks" in planned(job, backend="k8s").warnings[0]
    assert planned(job, backend="k8s", workers=2).warnings == []


def test_the_downward_api_answers_to_pytorchs_names():
    sources = {
        "CORES": {"resourceFieldRef": {"containerName": "pytorch", "resource": "limits.cpu"}},
        "INDEX": {"fieldRef": {"fieldPath": "metadata.labels['pytorch-replica-index']"}},
    }
    env = [{"name": name, "valueFrom": source} for name, source in sources.items()]
    job_plan = planned(manifest("pytorch", {"Worker": 2}, {"env": env}))

    (container,) = job_plan.templates["worker"]["spec"]["containers"]
    assert container["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == container["name"]
    assert job_plan.task_env["worker-1"] == {"INDEX": "1"}


def test_a_variable_that_refers_to_a_replaced_one_gets_the_pods_own_value():
    index = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
    env = [{"name": "RANK", "valueFrom": index}, {"name": "SHARD", "value": "part $(RANK)"}]
    job = manifest("pytorch", PAIR, {"command": ["printenv", "SHARD", "RANK"], "env": env})

    assert output(planned(job), "worker-0").splitlines() == ["part 0", "1"]
    in_pod = planned(job, backend="k8s")
    assert in_pod.templates["worker"]["spec"]["containers"][0]["env"] == env
    assert "SHARD" not in started(in_pod, "worker-0")[1]


@pytest.mark.parametrize("above", [[], [{"name": "MASTER_ADDR", "value": "fit-master-0"}]])
def test_a_variable_gets_both_the_address_and_the_pods_own_value_of_a_replaced_one(above, monkeypatch):
    index = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
    env = [*above, {"name": "RANK", "valueFrom": index}, {"name": "URL", "value": "tcp://$(MASTER_ADDR)/$(RANK)"}]
    job = manifest("pytorch", PAIR, {"command": ["printenv", "URL", "RANK"], "env": env})
    expected = ["tcp://master0.test/0", "1"]

    local = planned(job)
    with monkeypatch.context() as outside:
        for name, value in local.task_env.get("worker-0", {}).items():
            outside.setenv(name, value)
        assert output(local, "worker-0").splitlines() == expected

    in_pod = planned(job, backend="k8s")
    for each in in_pod.templates["worker"]["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(each["name"], "0" if each.get("valueFrom") == index else "as written")
    assert output(in_pod, "worker-0").splitlines() == expected
    assert in_pod.warnings == []


def test_messages_fit_the_kind_and_its_usual_mistakes():
    job = manifest("pytorch", {"Worker": 1})
    assert "a second PyTorchJob" in problems(planned, {"kind": "List", "items": [job, job]})[0]
    assert "Fill in its placeholder" in problems(planned, manifest("pytorch", {"Worker": "$NUM_NODES"}))[0]
    job = manifest("pytorch", PAIR, with_env(["true"], FLAGS="--rank $(RANK)"))
    assert "which is set after it. Refer to it in the command." in problems(planned, job)[0]
