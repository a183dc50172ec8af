"""The save of a task that has finished, and the job's verdict, while the store is down. In simulated time."""

import tempfile
from types import SimpleNamespace

import pytest

from tests.unit.runtime.simulated import Simulation
from tfrun.backends.kubernetes.pod.agent import PodSite
from tfrun.runtime.storage.store import StoreError

DOWN = StoreError("the store does not answer")
WITH_EVALUATOR, WITH_SERVER = {"worker": 1, "evaluator": 1}, {"chief": 1, "worker": 1, "ps": 1}
# The roles, the task whose store is down, and a limit that runs out meanwhile.
LIMITS = [
    ({"worker": 2}, "worker-1", {}),
    ({"worker": 2}, "worker-1", {"timeout_s": 20}),
    (WITH_EVALUATOR, "evaluator-0", {"evaluator_timeout_s": 20}),
    (WITH_SERVER, "worker-0", {"linger_s": 2}),
    (WITH_SERVER, "chief-0", {"timeout_s": 20}),
]


class Store:
    def __init__(self):
        self.error, self.is_whole, self.is_rescued = None, False, False

    def save(self, running):
        if self.error:
            raise self.error
        self.is_whole = not running

    def rescue(self):
        self.is_rescued = True


@pytest.fixture
def job():
    with tempfile.TemporaryDirectory() as folder, Simulation(folder) as simulation:
        # It keeps the clock going once every other loop has ended.
        simulation.new_loop().every(10, lambda: None)
        yield simulation


def start(job, roles, **policy):
    job.start_supervisor(roles=roles, **policy)
    job.stores = {task: Store() for task in job.supervisor.job.tasks}
    agents = {task: job.start_agent(task) for task in job.stores}
    job.run_for(1)
    return agents


def finish(job, roles, task, error=DOWN, **policy):
    """All but the servers exit with 0, and one of them cannot save."""
    agents = start(job, roles, **policy)
    job.stores[task].error = error
    for name, agent in agents.items():
        if name != "ps-0":
            agent.processes[0].exit(0)
    return job.stores[task]


@pytest.mark.parametrize(("roles", "task", "limit"), LIMITS)
def test_a_finished_job_waits_out_an_outage_and_succeeds(job, roles, task, limit):
    store = finish(job, roles, task, **limit)
    job.run_for(20)
    assert store.is_rescued
    job.run_for(200)
    assert (job.supervisor.status().state, job.supervisor.status().unsaved_tasks) == ("Running", (task,))

    store.error = None
    job.run_for(15)
    status = job.supervisor.status()
    assert (status.state, status.restarts, status.note, status.unsaved_tasks) == ("Succeeded", 0, "", ())
    assert store.is_whole


@pytest.mark.parametrize(("roles", "task", "limit"), LIMITS)
def test_a_store_that_stays_down_fails_the_job_for_that_reason(job, roles, task, limit):
    finish(job, roles, task, **limit)
    job.run_for(330)

    status = job.supervisor.status()
    assert (status.state, status.cause.task) == ("Failed", task)
    assert status.cause.message == "finished, but its outputs could not be saved: the store does not answer"


@pytest.mark.parametrize("error", [StoreError("denied", permanent=True), OSError(28, "No space left on device")])
@pytest.mark.parametrize(("roles", "task"), [({"worker": 2}, "worker-1"), (WITH_SERVER, "worker-0")])
def test_what_waiting_cannot_mend_is_not_waited_for(job, roles, task, error):
    store = finish(job, roles, task, error)
    job.run_for(25)

    assert (job.supervisor.status().state, store.is_rescued) == ("Failed", True)


@pytest.mark.parametrize("away_s", [3, 280])
@pytest.mark.parametrize(("roles", "task", "limit"), LIMITS)
def test_the_wait_goes_on_under_another_supervisor(job, roles, task, limit, away_s):
    store = finish(job, roles, task, **limit)
    job.run_for(60)
    job.kill_supervisor()
    job.run_for(away_s)
    store.error = None
    job.start_supervisor(roles=roles, ledger=job.supervisor.ledger, **limit)
    job.run_for(30)

    assert (job.supervisor.status().state, job.supervisor.status().restarts, store.is_whole) == ("Succeeded", 0, True)


@pytest.mark.parametrize(("peer", "code"), [("ps-0", 137), ("worker-0", 1)])
def test_a_peers_failure_does_not_undo_a_chief_that_has_finished(job, peer, code):
    agents = start(job, WITH_SERVER)
    job.stores["chief-0"].error = DOWN
    agents["chief-0"].processes[0].exit(0)
    job.run_for(30)
    agents[peer].processes[0].exit(code)
    job.run_for(30)
    job.stores["chief-0"].error = None
    job.run_for(15)

    assert (job.supervisor.status().state, job.supervisor.status().restarts) == ("Succeeded", 0)


def test_a_peers_failure_does_not_count_under_a_supervisor_that_hears_of_it_first(job):
    agents = start(job, WITH_SERVER)
    job.stores["chief-0"].error = DOWN
    agents["chief-0"].processes[0].exit(0)
    job.run_for(30)
    agents["worker-0"].processes[0].exit(1)
    job.kill_supervisor()
    agents["chief-0"].link.cut()
    job.start_supervisor(roles=WITH_SERVER, ledger=job.supervisor.ledger)
    job.run_for(15)
    agents["chief-0"].link.restore()
    job.stores["chief-0"].error = None
    job.run_for(20)

    assert (job.supervisor.status().state, job.supervisor.status().restarts) == ("Succeeded", 0)


def test_a_job_that_finished_in_time_has_no_timeout_from_a_supervisor_that_came_back_late(job):
    agents = start(job, {"worker": 2}, timeout_s=10)
    job.kill_supervisor()
    for agent in agents.values():
        agent.processes[0].exit(0)
    job.run_for(15)
    job.start_supervisor(ledger=job.supervisor.ledger, timeout_s=10)
    job.run_for(15)

    assert job.supervisor.status().state == "Succeeded"


@pytest.mark.parametrize("chief_saves_too", [False, True])
def test_a_worker_that_is_lost_before_its_outputs_are_stored_fails_a_job_that_it_does_not_decide(job, chief_saves_too):
    agents = start(job, WITH_SERVER)
    job.stores["worker-0"].error = DOWN
    job.stores["chief-0"].error = DOWN if chief_saves_too else None
    for task in ("chief-0", "worker-0"):
        agents[task].processes[0].exit(0)
    job.run_for(5)
    agents["worker-0"].kill()
    job.run_for(60)
    job.stores["chief-0"].error = None
    job.run_for(20)

    status = job.supervisor.status()
    assert (status.state, status.cause.task, status.cause.kind, status.restarts) == ("Failed", "worker-0", "lost", 0)
    assert status.note == "It had finished, but had not yet stored all of its outputs."
    assert job.stores["chief-0"].is_whole


def test_a_deciding_task_that_is_lost_before_its_outputs_are_stored_runs_again(job):
    agents = start(job, {"worker": 1})
    job.stores["worker-0"].error = DOWN
    agents["worker-0"].processes[0].exit(0)
    job.run_for(5)
    agents["worker-0"].kill()
    job.run_for(60)
    job.stores["worker-0"].error = None
    successor = job.start_agent("worker-0")
    job.run_for(5)

    assert successor.running == [2]


def test_a_server_that_is_out_of_touch_does_not_hold_back_the_verdict(job):
    agents = start(job, WITH_SERVER)
    agents["ps-0"].link.cut()
    job.run_for(10)
    for task in ("chief-0", "worker-0"):
        agents[task].processes[0].exit(0)
    job.run_for(5)

    assert job.supervisor.ledger.verdict.state == "Succeeded"


def test_a_cancel_ends_the_wait(job):
    finish(job, {"worker": 2}, "worker-1")
    job.run_for(60)
    job.supervisor.cancel()
    job.run_for(1)

    assert (job.supervisor.status().state, job.supervisor.status().unsaved_tasks) == ("Cancelled", ("worker-1",))


def test_a_peers_crash_ends_the_wait(job):
    agents = start(job, {"worker": 2})
    job.stores["worker-1"].error = DOWN
    agents["worker-1"].processes[0].exit(0)
    job.run_for(60)
    agents["worker-0"].processes[0].kill()
    job.run_for(10)

    assert [agent.running for agent in agents.values()] == [[2], [2]]


def test_a_task_that_has_failed_does_not_wait(job):
    agents = start(job, {"worker": 1})
    job.stores["worker-0"].error = DOWN
    agents["worker-0"].processes[0].exit(3)
    job.run_for(20)

    assert (job.supervisor.status().state, job.supervisor.status().cause.exit_code) == ("Failed", 3)


def test_a_timeout_still_ends_a_job_in_which_another_task_trains(job):
    agents = start(job, {"worker": 2}, timeout_s=40)
    job.stores["worker-1"].error = DOWN
    agents["worker-1"].processes[0].exit(0)
    job.run_for(70)

    assert job.supervisor.status().cause.kind == "timeout"


@pytest.mark.parametrize(("error", "is_lost"), [(None, False), (DOWN, True)])
def test_a_task_whose_agent_died_has_finished_only_if_the_next_agent_can_save_for_it(error, is_lost):
    store, previous = Store(), {"placement": "first", "state": {"attempt": 1, "running": False, "exit_code": 0}}
    store.error = error
    site = SimpleNamespace(saves=True, outputs=store, _journal=SimpleNamespace(predecessor=lambda: previous))

    assert ("lost" in PodSite.predecessor(site)["state"]) is is_lost
