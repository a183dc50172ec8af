import pytest

from tests.unit.core.story import PEER_LOST, SIGKILL, running
from tfrun.core.world import Order

SERVED = {"chief": 1, "worker": 2, "ps": 1, "evaluator": 1}


def restarted(job):
    return [task for task, attempt in job.attempts.items() if attempt > 1]


def test_collective_restarts_whole_and_its_survivors_are_killed_at_once():
    job = running({"chief": 1, "worker": 2, "evaluator": 1, "tensorboard": 1})
    job.ends("worker-1", SIGKILL)
    assert restarted(job) == ["chief-0", "worker-0", "worker-1", "evaluator-0"]
    assert job.desired.orders["worker-0"] == Order("stop", 2, 0.0, needs_machine=True)
    assert job.actions["tensorboard-0"] == "run"


def test_worker_with_servers_restarts_alone():
    job = running(SERVED)
    job.ends("worker-1", SIGKILL)
    assert (restarted(job), job.actions["worker-1"], job.actions["worker-0"]) == (["worker-1"], "prepare", "run")
    assert job.start().ledger.state == "Running"


@pytest.mark.parametrize("task", ["ps-0", "chief-0"])
def test_everyone_restarts_for_a_server_or_the_chief(task):
    job = running(SERVED)
    job.ends(task, SIGKILL)
    assert restarted(job) == list(job.job.tasks)


def test_worker_that_comes_back_at_its_address_restarts_alone():
    job = running(SERVED)
    job.lose("worker-1")
    job.place("worker-1")
    assert restarted(job) == ["worker-1"]


def test_worker_at_a_new_address_restarts_everyone_for_the_price_of_one_restart():
    job = running(SERVED)
    job.lose("worker-1")
    job.place("worker-1", "elsewhere.test:2222")
    assert set(job.attempts.values()) == {2}
    assert ([restart.tasks for restart in job.ledger.history], job.ledger.free_restarts) == ([()], 1)
    assert job.notices[-1] == "A task came back at a new address, so every task restarts."


def test_new_address_takes_a_new_attempt_if_another_task_already_runs_this_one():
    job = running(SERVED)
    job.ends("worker-0", SIGKILL, look=False)
    job.lose("worker-1")
    job.ready("worker-0")
    assert job.desired.orders["worker-0"] == Order("run", 2, needs_machine=True)
    job.place("worker-1", "elsewhere.test:2222")
    assert set(job.attempts.values()) == {3}


@pytest.mark.parametrize("counts", [SERVED, {"worker": 2, "evaluator": 1}])
def test_evaluator_restarts_alone_even_at_a_new_address(counts):
    job = running(counts)
    job.lose("evaluator-0")
    job.place("evaluator-0", "elsewhere.test:2222")
    assert restarted(job.start()) == ["evaluator-0"]


def test_evaluators_own_exception_fails_the_job():
    job = running(SERVED)
    job.raises("evaluator-0")
    job.at(1)
    assert job.cause == ("evaluator-0", "error")


@pytest.mark.parametrize("code", [1, SIGKILL])
def test_tensorboard_never_fails_a_job(code):
    job = running({"worker": 1, "tensorboard": 1}, max_restarts=0)
    job.ends("tensorboard-0", code)
    job.ends("worker-0", 0)
    assert (job.ledger.state, job.notices) == ("Succeeded", ["tensorboard-0 failed. The job goes on without it."])


def test_stopped_tensorboard_is_not_blamed_for_a_lost_peer():
    job = running({"worker": 2, "tensorboard": 1})
    job.report("tensorboard-0", paused=True)
    job.raises("worker-0", *PEER_LOST)
    job.at(3)
    assert (job.ledger.history[0].cause.task, job.ledger.counted_restarts) == ("worker-0", 1)


def test_restart_of_every_task_includes_finished_ones():
    job = running({"worker": 2})
    job.ends("worker-0", 0)
    job.ends("worker-1", SIGKILL)
    assert job.start().actions == {"worker-0": "run", "worker-1": "run"}


def test_finished_worker_does_not_run_again_when_its_machine_is_lost_or_replaced():
    job = running({"worker": 2})
    job.ends("worker-0", 0)
    job.lose("worker-0")
    job.place("worker-0")
    assert job.desired.orders["worker-0"] == Order("stop", 1, 5.0, needs_machine=False)
    job.ends("worker-1", 0)
    assert (job.ledger.state, job.ledger.attempt) == ("Succeeded", 1)


def test_finished_worker_does_not_run_again_when_another_restarts_alone():
    job = running({"worker": 2, "ps": 1})
    job.ends("worker-0", 0)
    job.ends("worker-1", SIGKILL)
    assert job.start().actions == {"worker-0": "stop", "worker-1": "run", "ps-0": "run"}
