import pytest

from tests.unit.operator.world import World, job, workers
from tfrun.operator.telemetry import timestamp


def conditions(world):
    return [(each["type"], each["status"]) for each in world.tfjob["status"]["conditions"]]


def test_services_come_before_pods_and_the_status_before_both():
    world = World(job()).settle()

    assert [resource for _, resource, _ in world.writes] == [
        "tfjobs",
        "services",
        "services",
        "networkpolicies",
        "pods",
        "pods",
    ]
    assert conditions(world) == [("Created", "True")]


def test_worker_0_decides_and_the_others_are_stopped_but_kept():
    world = World(job()).run()
    assert world.tfjob["status"]["replicaStatuses"] == {"Worker": {"active": 2}}

    world.exit("worker-0", 0).settle(9)
    assert world.condition["type"] == "Running"
    world.settle(1)
    assert conditions(world) == [("Created", "True"), ("Running", "False"), ("Succeeded", "True")]
    assert [pod["spec"].get("activeDeadlineSeconds") for pod in world.pods.values()] == [None, 1]
    assert world.tfjob["status"]["replicaStatuses"] == {"Worker": {"succeeded": 2}}
    assert "worker-1 had not finished 10s after worker-0" in world.condition["message"]


def test_a_worker_that_fails_after_the_decision_is_named():
    world = World(job()).run().exit("worker-0", 0).settle(3).exit("worker-1", 1).settle(10)

    assert world.condition["type"] == "Succeeded"
    assert "worker-1 failed, but by then worker-0 had decided" in world.condition["message"]


def test_workers_beside_a_parameter_server_are_stopped_without_a_note():
    world = World(job({"Chief": {}, "PS": {}, **workers(1)})).run().exit("chief-0", 0).settle(10)

    assert world.condition["message"].endswith("successfully completed.")


@pytest.mark.parametrize(("order", "outcome"), [((0, 1), "Succeeded"), ((1, 0), "Failed")])
def test_ends_that_the_operator_learns_of_together_count_in_their_order(order, outcome):
    world = World(job()).run()
    for index in order:
        world.now += 10
        world.exit(f"worker-{index}", index)

    assert world.settle().settle(20).condition["type"] == outcome


def test_restarts_after_the_decision_do_not_count_though_the_operator_was_away():
    world = World(job(workers(2, "OnFailure"), backoffLimit=0)).run().exit("worker-0", 0)
    world.now += 10
    world.set_state("worker-1", "Running", world.ending(1), restartCount=0, lastState={})

    assert world.settle().settle(20).condition["type"] == "Succeeded"


def test_a_job_that_trains_does_not_fail_for_an_evaluator_with_no_node():
    world = World(job({"Chief": {}, "Evaluator": {}}), start_timeout=100).settle().run("chief-0")
    assert world.settle(1000).condition["type"] == "Running"

    assert "evaluator had not started" in world.exit("chief-0", 0).settle().settle(300).condition["message"]
    assert world.condition["type"] == "Succeeded"


def test_a_job_that_trains_does_not_fail_for_an_added_worker_with_no_node():
    world = World(job(successPolicy="AllWorkers"), start_timeout=100).run()
    world.edit(lambda tfjob: tfjob["spec"]["tfReplicaSpecs"]["Worker"].update(replicas=3))

    assert world.settle().settle(1000).condition["type"] == "Running"
    assert len(world.pods) == 3
    assert world.exit("worker-0", 0).exit("worker-1", 0).settle().settle(10).condition["type"] == "Succeeded"


def test_a_suspension_after_training_does_not_hide_a_failed_evaluator():
    world = World(job({"Chief": {}, "Evaluator": {}})).run().exit("chief-0", 0).settle(20).exit("evaluator-0", 1)
    world.edit(lambda tfjob: tfjob["spec"].setdefault("runPolicy", {}).update(suspend=True))

    assert world.settle().settle(5).condition["type"] == "Failed"


@pytest.mark.parametrize("is_seen_first", [True, False])
def test_a_job_that_is_suspended_after_training_does_not_train_again(is_seen_first):
    world = World(job({"Chief": {}, "Evaluator": {}})).run().exit("chief-0", 0)
    if is_seen_first:
        world.settle(20)
    world.edit(lambda tfjob: tfjob["spec"].setdefault("runPolicy", {}).update(suspend=True))

    assert world.settle().condition["type"] == "Succeeded"
    assert world.pods["evaluator-0"]["spec"]["activeDeadlineSeconds"] == 1


def test_a_chief_can_succeed_while_a_worker_has_no_node():
    world = World(job({"Chief": {}, **workers(1)})).settle().run("chief-0")
    assert world.condition["type"] == "Running"

    world.exit("chief-0", 0).settle(10)
    assert (world.condition["type"], list(world.pods)) == ("Succeeded", ["chief-0"])


def test_a_worker_that_starts_just_after_a_quick_success_still_gets_to_run():
    world = World(job()).settle().exit("worker-0", 0).settle(3).run("worker-1")
    assert "activeDeadlineSeconds" not in world.pods["worker-1"]["spec"]

    assert world.exit("worker-1", 0).settle().condition["type"] == "Succeeded"


def test_the_evaluator_gets_a_bounded_time():
    world = World(job({"Chief": {}, "Evaluator": {}}, {"evaluator-timeout": "1m"})).run()

    assert world.exit("chief-0", 0).settle(59).condition["type"] == "Running"
    assert "tfrun/evaluator-timeout" in world.settle(1).condition["message"]


@pytest.mark.parametrize(
    ("restart", "code", "reason", "outcome"),
    [
        ("Never", 137, "Error", "Failed"),
        ("ExitCode", 127, "Error", "Failed"),
        ("ExitCode", 128, "Error", "Restarting"),
        ("ExitCode", 137, "OOMKilled", "Restarting"),
        ("OnFailure", 1, "Error", "Restarting"),
        ("Always", 1, "Error", "Restarting"),
    ],
)
def test_a_failed_pod_follows_its_restart_policy(restart, code, reason, outcome):
    world = World(job(workers(2, restart))).run()

    assert world.exit("worker-1", code, reason=reason).settle(2).condition["type"] == outcome
    assert world.attempts == {"worker-0": 1, "worker-1": 2 if outcome == "Restarting" else 1}


def test_the_cause_is_read_from_the_log_and_the_users_words_are_kept():
    world = World(job()).run()
    world.logs["fit-worker-1"] = 'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: set --memory'

    assert "worker-1: ValueError: set --memory" in world.exit("worker-1", 1).settle(2).condition["message"]


def test_retries_are_delayed_and_counted():
    world = World(job(workers(1, "ExitCode"), backoffLimit=2)).run()
    world.exit("worker-0", 137).settle().run().exit("worker-0", 137).settle(0.9)
    assert world.attempts == {"worker-0": 2}

    world.settle(0.2).run().exit("worker-0", 137).settle()
    assert (world.condition["reason"], world.status.restarts) == ("BackoffLimitExceeded", 2)
    assert "(backoffLimit)" in world.condition["message"]


def test_each_restart_by_the_kubelet_counts_once():
    world = World(job(workers(1, "OnFailure"), backoffLimit=1)).run()
    last = world.ending(3)
    for state, count in ((last, 0), ({"waiting": {"reason": "CrashLoopBackOff"}}, 0), ({"running": {}}, 1)):
        world.set_state("worker-0", "Running", state, restartCount=count, lastState={} if state is last else last)
        assert (world.settle().status.restarts, world.condition["type"]) == (1, "Running")

    world.set_state("worker-0", "Running", last, restartCount=1, lastState=last)
    assert world.settle().condition["reason"] == "BackoffLimitExceeded"


def test_a_worker_that_always_restarts_is_not_taken_to_have_left_its_peers():
    world = World(job(workers(1, "Always"), backoffLimit=0)).run()
    world.set_state("worker-0", "Running", world.ending(0), restartCount=0, lastState={})

    assert "Always restarts it" in world.settle().condition["message"]
    assert world.status.advice is None


def test_a_group_waits_until_all_have_gone_and_counts_one_restart():
    world = World(job(workers(3, "OnFailure")), group_restart=True).run()
    assert world.pods["worker-0"]["spec"]["restartPolicy"] == "Never"

    world.exit("worker-1", 137).settle()
    world.remove("pods", "fit-worker-0")
    assert world.settle().attempts == {"worker-1": 1, "worker-2": 1}
    assert world.pods["worker-2"]["metadata"]["deletionGracePeriodSeconds"] == 1

    world.remove("pods", "fit-worker-2")
    assert set(world.settle().attempts.values()) == {2}
    assert (world.run().status.restarts, len(world.pods), world.condition["type"]) == (1, 3, "Running")


def test_a_pod_on_a_dead_node_is_replaced_outside_the_budget():
    world = World(job(backoffLimit=0)).run()
    world.begin_deleting(world.pods["worker-1"])

    assert world.settle(59).attempts["worker-1"] == 1
    assert world.settle(3).attempts["worker-1"] == 2
    assert not world.status.history[0].counted


def test_a_pod_that_succeeds_and_goes_between_two_looks_has_finished():
    world = World(job(successPolicy="AllWorkers")).run()
    world.exit("worker-1", 0).remove("pods", "fit-worker-1")
    world.settle().restart_operator()

    assert list(world.settle(60).pods) == ["worker-0"]
    assert world.exit("worker-0", 0).settle().condition["type"] == "Succeeded"


def test_the_deadline_counts_waiting_and_outlives_the_operator():
    world = World(job(runPolicy={"activeDeadlineSeconds": 100})).settle(60)
    world.restart_operator()

    assert world.settle(39).condition["type"] == "Created"
    assert world.settle(1).condition["reason"] == "DeadlineExceeded"
    assert not world.pods


def test_the_start_deadline_runs_from_the_first_placing_and_names_what_only_an_event_tells():
    world = World(job(), start_timeout=100).settle(1000).run("worker-0")
    world.set_state("worker-1", "Pending", {"waiting": {"reason": "ContainerCreating"}})
    world.pod_events = [{"metadata": {"name": "e"}, "type": "Warning", "message": 'secret "keys" not found'}]

    assert "Create the Secret keys" in world.settle(99).condition["message"]
    assert world.settle(1).condition["reason"] == "StartDeadlineExceeded"


def test_a_stuck_pods_own_reason_becomes_an_event():
    world = World(job()).run()
    world.set_state("worker-0", "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}})
    world.tfjob.pop("status")

    assert [reason for reason, _ in world.settle(100).told].count("ImagePullBackOff") == 1


@pytest.mark.parametrize(("tolerated", "outcome"), [("50%", "Succeeded"), ("2", "Succeeded"), ("1", "Failed")])
def test_some_failed_workers_may_be_tolerated_even_the_deciding_one(tolerated, outcome):
    world = World(job(workers(4), {"tolerated-failures": tolerated})).run()
    world.exit("worker-0", 1).exit("worker-2", 1).settle(5)

    assert world.exit("worker-1", 0).exit("worker-3", 0).settle().condition["type"] == outcome


def test_the_last_worker_is_never_spared():
    world = World(job(enableDynamicWorker=True)).run()

    assert world.exit("worker-0", 1).exit("worker-1", 1).settle(5).condition["type"] == "Failed"


def test_suspending_keeps_the_budget_and_resuming_resets_the_deadline():
    policy = {"activeDeadlineSeconds": 100, "backoffLimit": 1}
    world = World(job(workers(1, "ExitCode"), runPolicy=policy)).run().exit("worker-0", 137).run()
    world.edit(lambda tfjob: tfjob["spec"]["runPolicy"].update(suspend=True)).settle(10)
    assert conditions(world) == [("Created", "True"), ("Running", "False"), ("Suspended", "True")]

    world.edit(lambda tfjob: tfjob["spec"]["runPolicy"].update(suspend=False))
    assert world.tfjob["status"]["startTime"] == timestamp(world.now)
    assert ("Suspended", "False") in conditions(world)
    world.remove("pods", "fit-worker-0")
    assert world.run().settle(99).condition["type"] == "Running"
    assert world.exit("worker-0", 137).settle().condition["reason"] == "BackoffLimitExceeded"


@pytest.mark.parametrize("suspend", [False, True])
def test_an_annotation_cancels(suspend):
    world = World(job(suspend=suspend)).settle()
    world.edit(lambda tfjob: tfjob["metadata"]["annotations"].update({"tfrun/cancel": "true"}))

    assert (world.condition["reason"], world.status.state, world.pods) == ("TFJobCancelled", "Cancelled", {})


def test_a_slip_in_an_edit_does_not_end_a_running_job():
    world = World(job()).run()
    world.edit(lambda tfjob: tfjob["metadata"]["annotations"].update({"tfrun/linger": "a while"}))
    world.edit(lambda tfjob: tfjob["spec"].update(backoffLimit="many"))

    assert world.condition["type"] == "Running"
    assert [reason for reason, _ in world.told[-2:]] == ["IgnoredSetting", "TFJobFailedValidation"]


def test_an_operator_that_restarts_after_an_invalid_edit_runs_the_job_as_it_was():
    world = World(job(workers(1))).run()
    world.edit(lambda tfjob: tfjob["spec"].update(backoffLimit="many"))
    world.restart_operator()

    assert world.settle().condition["type"] == "Running"
    world.exit("worker-0", 0)
    assert world.settle().condition["type"] == "Succeeded"


def slip(tfjob):
    tfjob["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["env"] = "A=1"


def test_an_invalid_edit_leaves_the_clean_up_and_the_time_to_live_on():
    world = World(job(workers(1), runPolicy={"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 60})).run().edit(slip)

    assert not world.exit("worker-0", 0).settle().pods
    assert not world.settle(60).of("tfjobs")


@pytest.mark.parametrize("slips_first", [True, False])
def test_a_job_with_an_invalid_edit_is_suspended_and_resumed_as_it_was_last_valid(slips_first):
    world = World(job(workers(1))).run()
    edits = [slip, lambda tfjob: tfjob["spec"].update(runPolicy={"suspend": True})]
    for edit in edits if slips_first else reversed(edits):
        world.edit(edit).restart_operator()
    assert world.settle().condition["type"] == "Suspended"

    world.remove("pods", "fit-worker-0")
    world.edit(lambda tfjob: tfjob["spec"].pop("runPolicy"))
    assert world.run().exit("worker-0", 0).settle().condition["type"] == "Succeeded"


@pytest.mark.parametrize("clean", ["None", "Running"])
def test_a_pod_whose_phase_lags_its_success_is_neither_stopped_nor_deleted(clean):
    world = World(job(workers(1), cleanPodPolicy=clean)).run()
    world.set_state("worker-0", "Running", world.ending(0))

    assert world.settle().condition["type"] == "Succeeded"
    assert [method for method, resource, _ in world.writes if resource == "pods"] == ["POST"]


@pytest.mark.parametrize(("count", "reason"), [(2, "TFJobRunning"), (5, "BackoffLimitExceeded")])
def test_restarts_by_the_kubelet_that_were_never_seen_one_by_one_count_too(count, reason):
    world = World(job(workers(1, "OnFailure"), backoffLimit=2)).run()
    world.set_state("worker-0", "Running", {"running": {"startedAt": timestamp(world.now)}}, restartCount=count)

    assert (world.settle().condition["reason"], world.status.restarts) == (reason, 2)


def test_a_job_succeeds_only_once_its_pod_has_left_pending_so_that_clients_can_read_the_log():
    world = World(job(workers(1))).settle()
    world.set_state("worker-0", "Pending", world.ending(0))
    assert world.settle().condition["type"] != "Succeeded"

    assert world.exit("worker-0", 0).settle().condition["type"] == "Succeeded"
