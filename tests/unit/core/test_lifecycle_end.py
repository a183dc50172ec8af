import pytest

from tests.unit.core.story import PEER_LOST, SIGKILL, Story, running
from tfrun.core.world import Order


def test_without_servers_the_chief_and_every_worker_must_finish():
    job = running({"chief": 1, "worker": 2})
    job.ends("chief-0", 0)
    job.ends("worker-0", 0)
    assert job.ledger.state == "Running"
    job.ends("worker-1", 0)
    assert (job.ledger.state, set(job.actions.values())) == ("Succeeded", {"release"})


@pytest.mark.parametrize("leader", ["chief", "master"])
def test_with_servers_the_chief_decides_and_the_rest_are_stopped(leader):
    job = running({leader: 1, "worker": 1, "ps": 1})
    job.ends(f"{leader}-0", 0)
    assert (job.actions["ps-0"], job.desired.wake_at) == ("run", 2)
    job.at(2)
    assert (job.ledger.state, job.desired.orders["ps-0"]) == ("Running", Order("stop", 1, 5.0))
    job.obey_stops()
    assert job.ledger.state == "Succeeded"


def test_with_servers_and_no_chief_every_worker_decides():
    job = running({"worker": 2, "ps": 1})
    job.ends("worker-0", 0)
    assert job.ledger.trained_at is None
    job.ends("worker-1", 0)
    job.at(2)
    job.obey_stops()
    assert job.ledger.state == "Succeeded"


def test_exit_0_of_a_process_that_was_stopped_is_no_finish():
    job = running({"worker": 1})
    job.report("worker-0", running=False, exit_code=0, stopped_by_us=True)
    assert job.ledger.trained_at is None


def test_workers_that_die_of_the_chiefs_exit_do_not_spoil_success():
    job = running({"chief": 1, "worker": 2, "ps": 1})
    job.raises("worker-0", *PEER_LOST)
    job.ends("chief-0", 0)
    job.ends("worker-1", SIGKILL)
    job.raises("ps-0")
    job.at(2)
    assert (job.ledger.state, job.ledger.attempt) == ("Succeeded", 1)


def test_exception_before_the_chief_finished_still_fails_the_job():
    job = running({"chief": 1, "worker": 1, "ps": 1})
    job.raises("worker-0")
    job.ends("chief-0", 0)
    job.at(1)
    assert job.cause == ("worker-0", "error")


def test_follow_on_of_a_preemption_does_not_make_a_finished_chief_train_again():
    job = running({"chief": 1, "worker": 1, "ps": 1})
    job.preempt("ps-0")
    job.raises("worker-0")
    job.ends("chief-0", 0)
    job.at(2)
    assert (job.ledger.state, job.ledger.attempt) == ("Succeeded", 1)


def test_worker_waiting_to_restart_is_dropped_when_the_chief_finishes():
    job = running({"chief": 1, "worker": 1, "ps": 1})
    job.lose("worker-0")
    job.ends("chief-0", 0)
    assert not job.desired.orders["worker-0"].needs_machine


def test_evaluator_may_finish_after_the_servers_are_stopped():
    job = running({"chief": 1, "ps": 1, "evaluator": 1})
    job.ends("chief-0", 0)
    job.at(2)
    assert job.actions == {"chief-0": "stop", "ps-0": "stop", "evaluator-0": "run"}
    job.obey_stops()
    job.at(40)
    job.ends("evaluator-0", 0)
    assert (job.ledger.state, job.ledger.verdict.note) == ("Succeeded", "")


def test_evaluator_that_never_ends_is_stopped_and_the_job_succeeds():
    job = running({"worker": 1, "evaluator": 1}, evaluator_timeout_s=30)
    job.at(100)
    job.ends("worker-0", 0)
    job.at(129)
    assert job.desired.wake_at == 130
    job.at(130)
    job.obey_stops()
    assert job.ledger.state == "Succeeded"
    assert job.ledger.verdict.note == "The evaluator was stopped 30s after training (--evaluator-timeout)."


def test_evaluator_that_crashes_after_training_restarts_within_the_same_time():
    job = running({"worker": 1, "evaluator": 1}, evaluator_timeout_s=30)
    job.ends("worker-0", 0)
    job.at(20)
    job.ends("evaluator-0", SIGKILL)
    job.start()
    assert (job.attempts, job.desired.wake_at) == ({"worker-0": 1, "evaluator-0": 2}, 30)


def test_evaluators_exception_after_training_fails_the_job():
    job = running({"worker": 1, "evaluator": 1})
    job.ends("worker-0", 0)
    job.raises("evaluator-0")
    assert (job.ledger.state, job.cause) == ("Failed", ("evaluator-0", "error"))


def test_stopped_server_does_not_restart_a_job_that_has_trained():
    job = running({"chief": 1, "ps": 1, "evaluator": 1})
    job.ends("chief-0", 0)
    job.report("ps-0", paused=True)
    job.raises("evaluator-0", *PEER_LOST)
    job.at(3)
    assert job.attempts == {"chief-0": 1, "ps-0": 1, "evaluator-0": 2}


def test_timeout_runs_from_the_first_start_across_restarts():
    job = Story({"worker": 1}, timeout_s=90)
    job.at(1000)
    job.start().at(1050)
    job.ends("worker-0", SIGKILL)
    assert job.start().desired.wake_at == 1090
    job.at(1090)
    assert job.cause == (None, "timeout")
    assert job.ledger.verdict.cause.message == "it ran for longer than its --timeout of 1m30s"


def test_timeout_spares_a_job_that_has_trained():
    job = running({"worker": 1, "evaluator": 1}, timeout_s=10)
    job.ends("worker-0", 0)
    job.at(20)
    assert job.ledger.verdict is None


def test_one_busy_task_means_no_hang():
    job = running({"worker": 1, "ps": 1}, hang_timeout_s=60)
    job.report("worker-0", idle_s=10)
    job.report("ps-0", idle_s=500)
    assert (job.ledger.attempt, job.desired.wake_at) == (1, 50)


def test_hang_restarts_everyone_and_names_the_quietest_task():
    job = running({"worker": 2, "ps": 1, "evaluator": 1}, hang_timeout_s=60)
    for task, idle_s in (("worker-0", 60), ("worker-1", 75), ("ps-0", 61)):
        job.report(task, idle_s=idle_s)
    restart = job.ledger.history[0]
    assert (restart.cause.task, restart.cause.kind, restart.tasks, restart.counted) == ("worker-1", "hang", (), True)


def test_hang_that_began_during_a_restart_needs_no_further_report():
    job = running({"worker": 1, "evaluator": 1}, hang_timeout_s=60)
    job.lose("evaluator-0")
    job.report("worker-0", idle_s=99)
    job.ready("evaluator-0")
    assert [restart.cause.kind for restart in job.ledger.history] == ["lost", "hang"]


def test_no_hang_is_declared_while_a_task_is_silent():
    job = running({"worker": 2}, hang_timeout_s=60)
    job.report("worker-0", presence="silent", idle_s=99)
    job.report("worker-1", idle_s=99)
    assert job.ledger.attempt == 1


def test_stopped_process_is_blamed_when_its_peers_give_up():
    job = running({"worker": 2})
    job.report("worker-1", paused=True)
    job.raises("worker-0", *PEER_LOST)
    cause = job.ledger.history[0].cause
    assert (cause.task, cause.kind) == ("worker-1", "hang")


def test_cancel_gives_the_grace_period_and_a_second_one_skips_it():
    job = running({"worker": 1})
    job.cancelled = True
    job.look()
    assert (job.ledger.state, job.desired.orders["worker-0"]) == ("Running", Order("stop", 1, 5.0))
    job.at_once = True
    job.look()
    assert job.desired.orders["worker-0"] == Order("stop", 1, 0.0)
    job.ends("worker-0", 0)
    assert (job.ledger.state, job.ledger.verdict.cause) == ("Cancelled", None)


def test_cancel_ends_a_queued_job_at_once():
    job = Story({"worker": 2})
    job.cancelled = True
    job.look()
    assert job.ledger.state == "Cancelled"


def test_cancel_does_not_change_a_verdict():
    job = running({"worker": 2})
    job.ends("worker-0", SIGKILL, out_of_memory=True)
    job.cancelled = True
    job.obey_stops()
    assert job.ledger.state == "Failed"


def test_job_does_not_end_while_a_silent_task_may_be_running():
    job = running({"worker": 1})
    job.cancelled = True
    job.report("worker-0", presence="silent", running=False)
    assert job.ledger.ended_at is None
    job.lose("worker-0")
    assert job.ledger.state == "Cancelled"


def test_a_hang_is_found_while_the_evaluator_waits_for_a_machine():
    story = running({"chief": 1, "evaluator": 1}, hang_timeout_s=600.0, start_timeout_s=100.0)
    story.lose("evaluator-0")
    for now in (5, 1000):
        story.at(now)
    assert (story.ledger.verdict, story.attempts["chief-0"]) == (None, 1)

    story.report("chief-0", idle_s=700.0)
    assert story.ledger.history[-1].cause.kind == "hang"
