"""The libraries that stand on PyTorch, and their launchers, train one model with all the job's processes."""

import os
import signal
from pathlib import Path

import pytest

from tests.conformance.jobs import ends, task_of, texts, wait_for_line
from tests.frameworks.libraries import (
    ACCELERATE,
    DDP,
    FABRIC,
    FSDP,
    LAUNCHERS,
    LIGHTNING,
    OLD_LAUNCH,
    RESULT,
    assert_launcher_joins_two_workers,
    assert_trains_one_model,
)
from tests.local.commands import cli
from tests.overlays import overlay
from tests.unit.files import write

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    ("source", "options", "processes"),
    [
        pytest.param(LIGHTNING.format("devices=2"), {"workers": None}, 2, id="lightning's devices"),
        pytest.param(LIGHTNING.format("strategy='ddp'"), {"workers": 2}, 2, id="lightning's nodes"),
        pytest.param(LIGHTNING.format("devices=2, num_nodes=1"), {"workers": 2}, 4, id="lightning's both"),
        pytest.param(FABRIC.format("strategy='ddp'"), {"workers": 2}, 2, id="fabric"),
        pytest.param(ACCELERATE, {"workers": 2}, 2, id="accelerate"),
        pytest.param(OLD_LAUNCH, {"procs": 2}, 2, id="--local_rank"),
        pytest.param(FSDP, {"procs": 2}, 2, id="fsdp"),
    ],
)
@pytest.mark.thorough(cases=["lightning's devices", "lightning's both", "fabric", "fsdp"])
def test_libraries_take_tfrun_for_their_launcher(jobs, python, source, options, processes):
    job = jobs.submit(script=write("train.py", RESULT + source), python=python, **options)

    assert_trains_one_model(job, processes)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.thorough(cases=["accelerate's module", "fabric"])
def test_launchers_that_are_told_of_no_other_worker_join_it(jobs, python, launcher):
    assert_launcher_joins_two_workers(jobs, launcher, python)


@pytest.mark.thorough
def test_deepspeed_joins_the_other_worker_without_a_hostfile(jobs, python):
    write("train.py", RESULT + DDP)
    program = Path(overlay("deepspeed==0.20.4", python=python)["PYTHONPATH"], "bin/deepspeed")
    job = jobs.submit(command=[str(program), "--num_gpus=2", "train.py", "$$ and ${local_rank}"], workers=2)

    assert_trains_one_model(job, 4)


def test_the_one_process_of_an_accelerate_launch_shows_its_stack_restarts_and_is_the_cause(jobs, python):
    source = """
import os, signal
print("script", os.getpid())
if os.environ["TFRUN_ATTEMPT"] == "1":
    signal.pause()
raise ValueError("bad batch")
"""
    write("train.py", source)
    job = jobs.submit(command=["accelerate", "launch", "train.py"])
    wait_for_line(job, "script", "worker-0")
    pid = task_of(job.status(), "worker-0").pid
    assert f"script {pid}" in texts(job)
    assert "signal.pause()" in cli("stacks", job.name).stdout

    os.kill(pid, signal.SIGKILL)

    assert ends(job, "Failed", restarts=1).cause.message == "ValueError: bad batch"


@pytest.mark.thorough
def test_lightning_is_told_not_to_spawn(jobs, python):
    script = write("train.py", LIGHTNING.format("devices=2, strategy='ddp_spawn'"))

    assert 'use strategy="ddp"' in ends(jobs.submit(script=script, python=python, procs=1), "Failed").advice
