"""A job's status when only the ResourceManager can speak for it."""

from dataclasses import replace

import pytest

from tfrun.backends.yarn.application_status import UNKNOWN_TO_YARN, Report, interpret
from tfrun.core.lost_supervisor import Gone, without_supervisor
from tfrun.core.status import JobStatus, TaskStatus

SUBMITTED = JobStatus(
    "train", "yarn", "Pending", created_at=100, tasks=(TaskStatus("worker-0", "worker", 0, "Pending"),)
)
RUNNING = replace(SUBMITTED, state="Running", started_at=110)


def status_after(last, report, now):
    seen = interpret(last.aged(now), report, now)
    return without_supervisor(last, seen) if isinstance(seen, Gone) else seen


def test_a_job_in_a_full_queue_says_why_it_waits():
    said = "[Sat Mar 01 10:00:00 +0000 2025] Application is added to the scheduler and is not yet activated."
    status = status_after(SUBMITTED, Report("application_1_1", "ACCEPTED", said), 160)

    assert (status.state, status.duration_s, status.cause.kind) == ("Pending", 60, "unschedulable")
    assert status.detail.endswith("waits for room: Application is added to the scheduler and is not yet activated.")


def test_an_application_that_finished_without_a_record_is_no_success():
    status = status_after(RUNNING, Report("application_1_1", "FINISHED", finished_at=150), 999)

    assert (status.state, status.cause.kind, status.ended_at, status.tasks[0].state) == (
        "Failed",
        "lost",
        150,
        "Stopped",
    )
    assert "--resume train" in status.advice


@pytest.mark.parametrize(
    ("said", "state", "detail"),
    [
        ("The tfrun job succeeded: took 40s", "Succeeded", "took 40s"),
        ("The tfrun job cancelled: after 40s", "Cancelled", "after 40s"),
        ("The tfrun job failed: worker-0: ValueError: bad", "Failed", "worker-0: ValueError: bad"),
    ],
)
def test_a_verdict_that_could_not_be_recorded_is_taken_from_yarn(said, state, detail):
    status = status_after(RUNNING, Report("application_1_1", "FINISHED", said, 150), 999)

    assert (status.state, status.detail, status.ended_at) == (state, detail, 150)
    assert "could not be recorded" in status.note


def test_an_application_that_yarn_does_not_know_gets_time_to_be_submitted():
    unknown = Report("application_1_1", UNKNOWN_TO_YARN)

    assert status_after(SUBMITTED, unknown, 130).state == "Pending"
    assert status_after(SUBMITTED, unknown, 9000).state == "Failed"
    assert status_after(RUNNING, unknown, 130).state == "Failed"
