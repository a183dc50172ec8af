"""A PodGroup over a job's life, with the scheduler's part played by hand."""

import pytest

from tests.unit.operator.world import World, job, workers

WHOLE = {"cpu": "6"}


def gang(scheduler="volcano", notes=None, **spec):
    manifest = job(workers(3), notes, **spec)
    pod = manifest["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]
    pod["containers"][0]["resources"] = {"requests": {"cpu": "2"}}
    return World(manifest, gang_scheduler_name=scheduler).settle()


def group(world):
    return world.of("podgroups")["fit"]


def set_phase(world, phase):
    group(world)["status"]["phase"] = phase
    return world.settle(20)


def started(**settings):
    return set_phase(set_phase(gang(**settings), "Inqueue").run(), "Running")


def test_a_job_that_lost_a_pod_does_not_queue_behind_its_own_survivors():
    world = started()
    world.remove("pods", "fit-worker-1")

    set_phase(world, "Pending")
    assert (group(world)["spec"]["minMember"], group(world)["spec"]["minResources"]) == (3, None)

    set_phase(world, "Inqueue")
    assert group(world)["spec"]["minResources"] == WHOLE
    assert world.attempts["worker-1"] == 2


def test_a_job_that_lost_every_pod_queues_for_all_that_it_needs():
    world = started()
    for task in world.pods:
        world.remove("pods", f"fit-{task}")

    set_phase(world, "Pending")
    assert group(world)["spec"]["minResources"] == WHOLE and not world.pods


@pytest.mark.parametrize("policy", [{}, {"minAvailable": 3}])
def test_a_task_that_is_given_up_is_no_longer_waited_for(policy):
    world = started(notes={"tolerated-failures": "1"}, runPolicy={"schedulingPolicy": policy})
    world.exit("worker-2", 1).settle(20)

    assert group(world)["spec"] == {"minMember": 2, "minResources": {"cpu": "4"}, "queue": "default"}


@pytest.mark.parametrize(("scheduler", "while_it_stays"), [("volcano", 3), ("coscheduler", 2)])
def test_a_finished_task_is_a_member_while_the_scheduler_counts_its_pod(scheduler, while_it_stays):
    world = started(scheduler=scheduler)
    world.exit("worker-2", 0).settle()
    assert group(world)["spec"]["minMember"] == while_it_stays

    world.remove("pods", "fit-worker-2")
    assert group(world.settle())["spec"]["minMember"] == 2


def test_a_job_that_loses_nothing_writes_its_group_once():
    assert [method for method, resource, _ in started().writes if resource == "podgroups"] == ["POST"]


def test_volcanos_annotations_reach_the_group_and_follow_an_edit():
    manifest = job(workers())
    manifest["metadata"]["annotations"] = {"volcano.sh/preemptable": "true", "team": "ads"}
    world = World(manifest, gang_scheduler_name="volcano").settle()
    assert group(world)["metadata"]["annotations"] == {"volcano.sh/preemptable": "true"}

    world.edit(lambda tfjob: tfjob["metadata"]["annotations"].update({"volcano.sh/preemptable": "false"}))
    assert group(world)["metadata"]["annotations"] == {"volcano.sh/preemptable": "false"}


def test_a_job_that_is_ending_never_asks_for_an_empty_group():
    world, asked = started(scheduler="coscheduler"), []
    world.before_write = lambda method, resource, body: asked.append((method, resource))
    world.edit(lambda tfjob: tfjob["metadata"]["annotations"].update({"tfrun/cancel": "true"})).settle(60)

    assert ("DELETE", "podgroups") in asked and ("PATCH", "podgroups") not in asked


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_waiting_job_that_is_edited_to_fit_asks_for_what_it_now_needs(is_restarted):
    def shrink(tfjob):
        container = tfjob["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
        container["resources"] = {"requests": {"cpu": "1"}}
        tfjob["spec"]["runPolicy"]["schedulingPolicy"] = {}

    world = gang(runPolicy={"schedulingPolicy": {"priorityClass": "low"}})
    if is_restarted:
        world.restart_operator()
    spec = group(world.edit(shrink))["spec"]

    assert (spec["minResources"], spec["priorityClassName"]) == ({"cpu": "3"}, None)
    world.restart_operator()
    assert [method for method, resource, _ in world.settle().writes if resource == "podgroups"] == ["POST", "PATCH"]
