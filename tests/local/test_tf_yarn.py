"""tf-yarn programs as real jobs, with functions that stop before they would need TensorFlow."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tf_yarn
from tf_yarn import RunFailed, TaskSpec, cluster
from tf_yarn.tensorflow import run_on_yarn

import tfrun
from tests.conformance.jobs import DEADLINE_S, attempts_run, texts, wait_for_line, wait_until
from tests.local.test_python38 import python38  # noqa: F401

ONE = TaskSpec("2 GiB", 1)
CHIEF = {"chief": ONE}
WITH_PS = {"chief": ONE, "worker": ONE, "ps": ONE}

SURROUNDINGS = """
import json, os, sys
from tf_yarn import _task_commons

def show(name):
    seen = {"file": open(name).read(), "key": _task_commons.get_task_key(), "python": sys.version[:3], **os.environ}
    print(json.dumps(seen))
    sys.exit(0)
"""
UNGUARDED = """
from tf_yarn.tensorflow import TaskSpec, get_safe_experiment_fn, run_on_yarn

run_on_yarn(get_safe_experiment_fn("unguarded.make"), {"chief": TaskSpec(1024, 1)}, files={"unguarded.py": __file__})
"""
WAITING = """
import time
from tf_yarn.tensorflow import TaskSpec, run_on_yarn

def wait():
    print("waiting")
    time.sleep(600)

run_on_yarn(wait, {"chief": TaskSpec(1024, 1)}, nb_retries=3)
"""


@pytest.fixture(autouse=True)
def _on_this_machine(monkeypatch):
    monkeypatch.setenv("TFRUN_BACKEND", "local")


def all_jobs():
    return [tfrun.get(status.name) for status in reversed(tfrun.jobs())]


def test_a_task_finds_what_tf_yarn_gave_it_in_a_python_without_tfrun(python38):  # noqa: F811
    Path("tfrun.yaml").write_text(f"python: {python38}")
    Path("mine.py").write_text(SURROUNDINGS)
    Path("words").write_text("red wine")
    run_on_yarn(
        tf_yarn.get_safe_experiment_fn("renamed.show", "data/words.txt"),
        {"chief": TaskSpec("1 GiB", 3), "evaluator": ONE},
        files={"renamed.py": "mine.py", "data/words.txt": "words"},
        env={"PYTHONPATH": "more", "TEXT": "a $b 'c'", "LIBHDFS_OPTS": "-Dx"},
        pre_script_hook='export HOOKED="$SKEIN_CONTAINER_ID"; cd /; false',
    )
    (job,) = all_jobs()
    seen = json.loads(next(line for line in texts(job, "chief-0") if line.startswith("{")))
    config = json.loads(seen["TF_CONFIG"])
    expected = {
        "file": "red wine",
        "key": ["chief", 0],
        "python": "3.8",
        "HOOKED": "chief_0",
        "TEXT": "a $b 'c'",
        "PYTHONPATH": ".:more",
        "LIBHDFS_OPTS": "-Xms64m -Xmx512m -Dx",
        "SKEIN_APPLICATION_ID": job.name,
        "SKEIN_RESOURCE_MEMORY": "1024",
        "SKEIN_RESOURCE_VCORES": "3",
        "TF_YARN_N_TRY": "0",
        "MLFLOW_RUN_ID": None,
    }

    assert {name: seen.get(name) for name in expected} == expected
    assert (list(config["cluster"]), config["environment"]) == (["chief"], "google")
    job.delete()
    assert not os.path.exists(seen["PWD"])
    assert Path("words").read_text() == "red wine"


@pytest.mark.parametrize("failing", ["worker", "ps"])
def test_one_failed_task_ends_the_job_at_once_and_the_early_shape_raises(failing):
    def experiment_fn():
        if cluster.get_task() == f"{failing}:0":
            raise KeyError("no label")
        time.sleep(600)

    with pytest.raises(RunFailed) as raised:
        tf_yarn.run_on_yarn(experiment_fn, WITH_PS)

    assert f"{failing}-0 raised KeyError" in str(raised.value)
    assert "in experiment_fn" in str(raised.value)
    assert raised.value.status.cause.task == f"{failing}-0"


def test_retries_submit_the_whole_job_again_with_the_same_arguments():
    def experiment_fn():
        print("try", cluster.n_try(), os.environ["LIBHDFS_OPTS"])
        sys.exit(0 if cluster.n_try() == 2 else 1)

    env = {"LIBHDFS_OPTS": "-Dx"}
    metrics = run_on_yarn(experiment_fn, CHIEF, env=env, nb_retries=5)
    tries = [(job.status().state, [line for line in texts(job) if line.startswith("try")]) for job in all_jobs()]

    assert tries == [
        (state, [f"try {number} -Xms64m -Xmx512m -Dx"])
        for number, state in enumerate(["Failed", "Failed", "Succeeded"])
    ]
    assert env == {"LIBHDFS_OPTS": "-Dx"}
    assert list(metrics.container_duration) == [("chief", 0)]


def test_the_last_retry_raises():
    with pytest.raises(RunFailed, match="must return an Experiment or a KerasExperiment"):
        run_on_yarn(dict, CHIEF, nb_retries=1)

    assert len(all_jobs()) == 2


def test_a_restarted_task_keeps_its_index(tmp_path):
    def experiment_fn():
        print("started")
        if cluster.is_worker() and os.environ["TFRUN_ATTEMPT"] == "1":
            raise OSError("once")
        (tmp_path / cluster.get_task()).touch()
        while not (cluster.is_chief() and (tmp_path / "worker:0").exists()):
            time.sleep(0.05)
        sys.exit(0)

    assert tf_yarn.run_on_yarn(experiment_fn, WITH_PS, max_restarts=1) is None
    assert attempts_run(all_jobs()[0]) == {"chief-0": [1], "worker-0": [1, 2], "ps-0": [1]}


def test_a_job_killed_from_outside_raises_in_any_thread_and_is_not_retried():
    with ThreadPoolExecutor() as threads:
        call = threads.submit(run_on_yarn, lambda: time.sleep(600), CHIEF, nb_retries=3)
        wait_until(lambda: call.done() or all_jobs())[0].cancel()
        with pytest.raises(RunFailed, match="was cancelled"):
            call.result(DEADLINE_S)

    assert len(all_jobs()) == 1


def test_ctrl_c_kills_the_job_and_submits_no_other():
    with subprocess.Popen([sys.executable, "-c", WAITING], stderr=subprocess.PIPE, text=True) as program:
        try:
            wait_for_line(wait_until(all_jobs)[0], "waiting", "chief-0")
            next(line for line in program.stderr if "task started" in line)
        finally:
            program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=DEADLINE_S)[1].endswith("KeyboardInterrupt\n")

    assert [status.state for status in tfrun.jobs()] == ["Cancelled"]


def test_a_module_that_submits_as_it_is_imported_starts_no_second_job():
    Path("unguarded.py").write_text(UNGUARDED)
    result = subprocess.run([sys.executable, "-c", "import unguarded"], capture_output=True, text=True)

    assert "Put that call under `if __name__ == '__main__':`" in result.stderr
    assert len(all_jobs()) == 1
