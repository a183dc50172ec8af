"""A job outlives its ResourceManager. test_secure.py has the failover from one to another."""

import pytest

from tests.conformance.jobs import attempts_run, ends, wait_for_line, wait_until


@pytest.mark.alone
def test_tasks_run_on_through_a_restart_and_can_still_be_replaced(cluster, jobs, backend):
    job = jobs.start("print('started'); hold()", workers=2)
    tasks = ("worker-0", "worker-1")
    wait_for_line(job, "holding", *tasks)
    application = backend.application_id(job)
    before = [container.id for container in cluster.containers(application)]

    cluster.restart_resource_manager()

    wait_until(lambda: cluster.application(application), lambda seen: seen["state"] == "RUNNING")
    assert [container.id for container in cluster.containers(application)] == before
    assert attempts_run(job) == {task: [1] for task in tasks}

    backend.lose_machine(job, "worker-1")
    jobs.go(job, *tasks, attempt=2)
    ends(job, "Succeeded", restarts=1)
    wait_until(lambda: cluster.application(application), lambda seen: seen["finalStatus"] == "SUCCEEDED")
