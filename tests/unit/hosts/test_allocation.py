"""What the supervisor does in an allocation, with stand-ins for Slurm and for its loop."""

import math
import os
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from tests.unit.files import write
from tfrun.backends.remote.host.hosts import Host
from tfrun.backends.remote.host.placement import Room
from tfrun.backends.slurm.host import nodes
from tfrun.backends.slurm.host.allocation import Allocation
from tfrun.core.job import JobSpec


@pytest.fixture
def allocation_of(slurm, monkeypatch):
    def make(**options):
        document = slurm.submit(workers=1, **options).open().document()
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        allocation = Allocation(document, [Host("n1")], os.getpid())
        allocation.supervisor = MagicMock(job=JobSpec.from_plain(document["spec"]))
        allocation.supervisor.ledger.verdict = None
        return allocation

    return make


def test_a_node_whose_step_was_told_to_stop_is_not_left_out(allocation_of):
    allocation = allocation_of()
    allocation.hosts[0].report = {"left": True}
    allocation.has_no_room("worker-0", "")
    assert allocation.supervisor.say.call_args[0][0].startswith("The job goes back to the queue, because its step")


def test_the_next_allocation_gets_the_users_tmpdir_and_not_this_ones(allocation_of, slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    allocation = allocation_of()
    monkeypatch.setenv("TMPDIR", "/scratch/job-7")
    slurm.answer("sbatch", "printenv TMPDIR > given; echo 8")
    allocation._leave("")
    assert (tmp_path.cwd() / "given").read_text() == f"{tmp_path}\n"


@pytest.mark.parametrize(("slots", "expected"), [(2, "4"), (math.inf, "2")], ids=["by task", "by node"])
def test_a_task_is_told_its_share_of_the_cpus_per_task(allocation_of, monkeypatch, slots, expected):
    allocation = allocation_of()
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    room = Room({"cores": None}, slots, [*allocation.supervisor.job.roles] * 2)
    assert allocation.variables("worker-0", room)["SLURM_CPUS_PER_TASK"] == expected


def test_a_checkpoint_in_a_linked_input_counts_as_saved(allocation_of):
    os.mkdir("scratch")
    allocation = allocation_of(input={"checkpoints": "scratch"})
    assert not allocation._has_saved()
    write("scratch/last.pt")
    assert allocation._has_saved()


def test_an_scancel_is_told_once(allocation_of, monkeypatch):
    allocation = allocation_of()
    monkeypatch.setattr(nodes, "job_state", lambda: nodes.JobState("COMPLETING", 0, False, 60))
    allocation.told_to_stop()
    allocation.told_to_stop()
    assert allocation.supervisor.say.call_count == 1


def test_no_variable_that_setup_sets_wins_over_the_next_allocations_script(allocation_of, slurm, monkeypatch):
    allocation = allocation_of(account="mine", sbatch="-q high -C a100 --mem=1G")
    for name in ("ACCOUNT", "QOS", "CONSTRAINT", "MEM_PER_CPU", "RESERVATION", "WAIT_ALL_NODES"):
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    slurm.answer("sbatch", "env | grep ^SBATCH_ | sort > given; echo 8")
    allocation._leave("")
    assert Path("given").read_text().split() == ["SBATCH_RESERVATION=1", "SBATCH_WAIT_ALL_NODES=1"]
