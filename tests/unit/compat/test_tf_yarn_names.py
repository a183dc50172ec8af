"""The values of `tf_yarn`, which need no job."""

import importlib
import json
import pickle
import subprocess
import sys

import pytest
import tf_yarn
from tf_yarn import NodeLabel, TaskFlavor, TaskSpec, _task_commons, cluster
from tf_yarn.topologies import ContainerKey

from tfrun.compat.tf_yarn.timings import Timings
from tfrun.core.log import LINES, Entry
from tfrun.core.status import JobStatus, TaskStatus
from tfrun.payload.experiments.estimators import within
from tfrun.payload.experiments.task import tf_yarn_config

SIZES = {2048: 2048, "2048": 2048, 0.5: 1, "2 GiB": 2048, "2gi": 2048, "2 GB": 1908, "2G": 1908, "1.5 GiB": 1536}


@pytest.mark.parametrize(("memory", "mebibytes"), [*SIZES.items(), ("1048577 B", 2), ("1 TiB", 2**20)])
def test_memory_reads_back_as_whole_mebibytes(memory, mebibytes):
    assert TaskSpec(memory, 1).memory == mebibytes


@pytest.mark.parametrize(
    ("memory", "error"), [(-1, ValueError), ("lots", ValueError), ("", ValueError), (None, TypeError), ([1], TypeError)]
)
def test_unusable_memory_is_refused(memory, error):
    with pytest.raises(error, match="memory: "):
        TaskSpec(memory, 1)


def test_the_fourth_position_is_a_label_or_a_count_of_processes():
    early, middle = TaskSpec(1024, 2, 3, TaskFlavor.GPU), TaskSpec(1024, 2, 3, NodeLabel.GPU, 9, "logs")
    last = TaskSpec(1024, 2, 3, 2, NodeLabel.GPU, 9, "logs")

    assert early == TaskSpec(1024, 2, 3, flavor=TaskFlavor.GPU) == TaskSpec("1 GiB", 2, 3, label=NodeLabel.GPU)
    assert (middle.tb_termination_timeout_seconds, middle.tb_model_dir, middle.nb_proc_per_worker) == (9, "logs", 1)
    assert middle._replace(nb_proc_per_worker=2) == last


def test_a_task_spec_is_both_a_tuple_and_mutable():
    spec = TaskSpec(1024, 2)
    spec.memory = "2 GiB"

    assert tuple(spec) == (2048, 2, 1, TaskFlavor.CPU)
    assert tuple(TaskSpec.NONE)[:3] == (0, 0, 0)
    assert pickle.loads(pickle.dumps(spec)) == spec


def test_topologies_give_each_task_its_own_spec():
    specs = tf_yarn.ps_strategy_topology(3, 2, "4 GiB", 2)
    specs["ps"].memory = 1024

    assert {kind: (spec.instances, spec.memory) for kind, spec in specs.items()} == {
        **dict.fromkeys(("chief", "evaluator", "tensorboard"), (1, 4096)),
        "worker": (3, 4096),
        "ps": (2, 1024),
    }
    assert tf_yarn.single_server_topology() == dict.fromkeys(("chief", "evaluator", "tensorboard"), TaskSpec(49152, 48))


@pytest.mark.parametrize("fault", [{"nb_ps": 0}, {"memory": "49 GiB"}, {"vcores": 49}, {"vcores": 0}])
def test_topologies_check_their_arguments(fault):
    with pytest.raises(ValueError, match=next(iter(fault))):
        tf_yarn.ps_strategy_topology(**fault)


def test_a_program_can_ask_for_its_role(monkeypatch):
    assert (_task_commons.get_task_key(), cluster.is_chief(), cluster.n_try()) == (None, False, 0)
    monkeypatch.setenv("SKEIN_CONTAINER_ID", "worker_3")

    assert (_task_commons.get_task_key(), cluster.get_task()) == (("worker", 3), "worker:3")
    assert cluster.get_task_description() == ("worker", 3)
    assert (cluster.is_chief(), cluster.is_worker(), cluster.is_evaluator()) == (False, True, False)


@pytest.mark.parametrize("module", ["pytorch", "distributed"])
def test_modules_that_cannot_work_are_refused_by_name(module):
    with pytest.raises(ImportError, match=f"tf_yarn.{module} .*tfrun"):
        importlib.import_module(f"tf_yarn.{module}")


def test_event_is_refused_only_when_it_is_used():
    from tf_yarn import event

    with pytest.raises(ImportError, match="needs skein"):
        event.broadcast(None, "key", "value")


@pytest.mark.parametrize(
    "path",
    [
        "client.run_on_yarn",
        "tensorflow.client.run_on_yarn",
        "tensorflow.experiment.Experiment",
        "tensorflow.keras_experiment.KerasExperiment",
    ],
)
def test_names_are_also_where_the_last_release_defined_them(path):
    module, _, name = f"tf_yarn.{path}".rpartition(".")

    assert getattr(importlib.import_module(module), name) is getattr(
        importlib.import_module("tf_yarn.tensorflow"), name
    )


def test_importing_it_loads_nothing_that_a_task_may_lack():
    code = "import sys, tf_yarn.tensorflow, tf_yarn.mlflow; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {name.split(".")[1] for name in loaded if name.startswith("tfrun.")} == {"core", "frameworks", "payload"}
    assert "tensorflow" not in loaded


@pytest.mark.parametrize(("role", "environment"), [("chief", "google"), ("evaluator", "")])
def test_tf_config_leaves_the_evaluator_out(role, environment):
    task = {"type": role, "index": 0}
    given = {"cluster": {"chief": ["a:1"], "evaluator": ["b:2"]}, "task": task, "environment": "cloud"}

    assert json.loads(tf_yarn_config(json.dumps(given))) == {
        "cluster": {"chief": ["a:1"]},
        "task": task,
        "environment": environment,
    }


def test_thresholds_are_inclusive():
    statistics = {"nb_eval_steps": 5, "last_training_step": 11, "awake_time_ratio": 0.5}
    shown = within(statistics, {"nb_eval_steps": (5, 5), "last_training_step": (0, 10)})

    assert shown == {"nb_eval_steps": 5, "awake_time_ratio": 0.5}


def test_durations_span_the_first_start_to_the_last_stop():
    said = {
        "chief-0": {1: "task started", 3: "work started", 10: "work ended", 11: "task ended"},
        "worker-0": {1: "task started", 5: "work started", 12: "work ended", 13: "task ended"},
        "ps-0": {2: "task started"},
        "evaluator-0": {2: "task started", 4: "work started"},
    }
    timings = Timings()
    for task, events in said.items():
        for time, event in events.items():
            timings.note(Entry(LINES, time, f"other\ntf_yarn: {event}\n", task))
    tasks = tuple(TaskStatus(task, task[:-2], 0, "") for task in said)
    metrics = timings.metrics(JobStatus("wine", "local", "Succeeded", tasks=tasks, ended_at=20))

    assert (metrics.total_training_duration.seconds, metrics.total_eval_duration) == (9, None)
    assert [span.seconds for span in metrics.container_duration.values()] == [10, 12, 18, 18]
    assert metrics.train_eval_time_per_node[ContainerKey("worker", 0)].seconds == 7
