import os
import sys

import pytest

from tfrun.payload.hook._tfrun_hook import pytorch_launchers

JOB = {"NNODES": "2", "NPROC_PER_NODE": "8", "NODE_RANK": "1", "MASTER_ADDR": "first", "MASTER_PORT": "2222"}
PLACE = "--main_process_port 2222 --num_machines 2 --machine_rank 1 --main_process_ip first "
PLACE += "--deepspeed_multinode_launcher standard"


class Replaced(Exception):
    pass


@pytest.fixture
def started(monkeypatch):
    """Gives the command that runs for the one that was typed."""

    def replace(*args):
        raise Replaced(args[-2][1:] if len(args) > 1 else [f"exit {args[0]}"])

    def start(command, **job):
        for name, value in {**JOB, **job}.items():
            monkeypatch.setenv(f"PET_{name}", value)
        monkeypatch.setattr(sys, "argv", command.split())
        with monkeypatch.context() as patch:
            patch.setattr(pytorch_launchers, "after_import", lambda *_: None)
            patch.setattr(os, "execvpe", replace)
            patch.setattr(os, "_exit", replace)
            try:
                pytorch_launchers.install({})
            except Replaced as replaced:
                return " ".join(replaced.args[0])
        return " ".join(sys.argv)

    return start


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("/bin/accelerate launch a.py", f"/bin/accelerate launch {PLACE} --num_processes 16 a.py"),
        ("accelerate-launch --num-machines=2 a.py", f"accelerate-launch {PLACE} --num-machines=2 a.py"),
        ("accelerate launch --machine_rank 1 a.py", f"accelerate launch {PLACE} --machine_rank 1 a.py"),
        (
            "fabric run model a.py --devices 2",
            "fabric run model --num-nodes 2 --node-rank 1 --main-address first --main-port 2222 --devices 8 "
            "a.py --devices 2",
        ),
        ("deepspeed a.py -x", "-m torch.distributed.run a.py --local_rank=${local_rank} -x"),
        (
            "deepspeed --master_port=1 --num_gpus 4 --no_local_rank --module a --b $c",
            "-m torch.distributed.run --nproc_per_node 4 --module a --b $$c",
        ),
    ],
)
def test_a_launcher_is_given_the_job(started, typed, run):
    assert started(typed) == run


@pytest.mark.parametrize(
    "typed",
    [
        "accelerate config",
        "accelerate launch --num_machines 1 a.py",
        "fabric run a.py --num_nodes=1",
        "fabric consolidate a",
        "deepspeed --no_ssh --hostfile=hosts a.py",
        "deepspeed",
        "train.py accelerate launch",
    ],
)
def test_a_command_with_nodes_of_its_own_or_no_script_is_left_alone(started, typed):
    assert started(typed) == typed


def test_with_one_task_accelerate_counts_the_processes_itself(started):
    assert started("accelerate launch a.py", NNODES="1") == "accelerate launch --main_process_port 2222 a.py"


def test_counts_that_only_torchrun_knows_are_not_passed_on(started):
    typed = "accelerate launch a.py"

    assert started(typed, NNODES="1:4") == typed
    assert started(typed, NPROC_PER_NODE="auto") == f"accelerate launch {PLACE} a.py"


def test_a_flag_that_only_deepspeed_knows_is_refused_where_each_task_would_train_alone(started, capsys):
    typed = "deepspeed --include localhost:0 a.py"

    assert started(typed, NNODES="1") == typed
    assert started(typed) == "exit 2"
    assert "with --include, deepspeed would train alone" in capsys.readouterr().err
