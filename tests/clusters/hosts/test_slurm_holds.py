"""A held allocation outlives its last job's deletion, and no job is given one that is ending."""

import psutil
import pytest

from tests.clusters.hosts_harness import shell
from tests.conformance.jobs import ends, texts, wait_for_line
from tests.local.commands import cli

SAYS_WHERE = "print(os.environ['SLURM_JOB_ID'])"


@pytest.fixture
def start(jobs):
    yield lambda script: jobs.start(script, workers=1, hold="2m")
    cli("release")


def holder_of(allocation):
    for each in psutil.process_iter(["cmdline", "environ"]):
        is_holder = "slurm.host.holder" in (each.info["cmdline"] or ())
        if is_holder and (each.info["environ"] or {}).get("SLURM_JOB_ID") == allocation:
            return each
    raise AssertionError(f"{allocation} has no holder")


def test_deleting_a_job_that_has_only_just_ended_leaves_its_allocation(jobs, start):
    first = start(f"{SAYS_WHERE}; hold()")
    wait_for_line(first, "holding", "worker-0")
    allocation = texts(first)[0]
    # While it is stopped, the hold stays marked as the first job's.
    holder = holder_of(allocation)
    holder.suspend()
    try:
        jobs.go(first, "worker-0")
        ends(first, "Succeeded")
        first.delete()
    finally:
        holder.resume()

    second = start(SAYS_WHERE)
    ends(second, "Succeeded")
    assert texts(second) == [allocation]


def test_a_job_is_not_given_an_allocation_that_is_ending(start):
    first = start(SAYS_WHERE)
    ends(first, "Succeeded")
    shell("scancel", *texts(first))

    second = start(SAYS_WHERE)
    ends(second, "Succeeded")
    assert texts(second) != texts(first)
