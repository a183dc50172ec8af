"""What a Handle decides itself, before it turns to the job's backend."""

from unittest import mock

import pytest

from tfrun.client.handle import Handle
from tfrun.core.errors import BadInput
from tfrun.core.status import JobStatus, TaskStatus


def handle_that_sees(*states):
    """Each is the job's state and its one task's."""
    backend = mock.Mock()
    job = backend.open.return_value
    job.status.side_effect = [
        JobStatus("fit", "kubernetes", state, tasks=(TaskStatus("worker-0", "worker", 0, own),))
        for state, own in states
    ]
    job.exec.return_value = 7
    return Handle("fit", backend)


def test_exec_waits_for_a_task_that_a_running_job_is_launching():
    assert handle_that_sees(("Running", "Pending"), ("Running", "Running")).exec("worker-0", ["true"], print) == 7


@pytest.mark.parametrize("states", [("Pending", "Pending"), ("Running", "Succeeded")])
def test_exec_refuses_any_other_task_at_the_first_look(states):
    with pytest.raises(BadInput, match=f"worker-0 of fit is not running but {states[1]}"):
        handle_that_sees(states).exec("worker-0", ["true"], print)
