"""The operator dies, the server refuses, replies are lost and caches lag."""

import itertools

import pytest

from tests.unit.operator.world import World, job, refusal, workers
from tfrun.kube.client import Unreachable
from tfrun.operator.telemetry import timestamp


class Killed(BaseException):
    pass


def live_through(world):
    """A job with one crash, under a kubelet that acts between any two looks."""
    for _ in range(20):
        try:
            world.look()
        except Killed:
            world.restart_operator()
        world.now += 1
        for task, pod in world.pods.items():
            if "deletionTimestamp" in pod["metadata"]:
                world.remove("pods", f"fit-{task}")
            elif pod["status"]["phase"] == "Pending":
                world.set_state(task, "Running", {"running": {"startedAt": timestamp(world.now)}})
            elif pod["status"]["phase"] == "Running" and (world.attempts[task] > 1 or task == "worker-1"):
                world.exit(task, 0 if world.attempts[task] > 1 else 137)
    return world


def crashing_job():
    return World(job(workers(2, "ExitCode"), cleanPodPolicy="All"), group_restart=True)


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        ("after_write", Killed()),
        ("after_write", Unreachable("the reply was lost")),
        ("before_write", refusal(409)),
        ("before_write", refusal(429)),
        ("before_write", refusal(500)),
    ],
)
def test_a_fault_at_any_write_costs_no_second_pod_and_no_restart(hook, error):
    writes = len(live_through(crashing_job()).writes)
    assert writes > 15
    for unlucky in range(writes):
        world, count = crashing_job(), itertools.count()

        def fault(*_, count=count, unlucky=unlucky):
            if next(count) == unlucky:
                raise error

        setattr(world, hook, fault)
        live_through(world)
        assert (world.status.state, world.status.restarts, world.pods) == ("Succeeded", 1, {}), unlucky
        assert set(world.made.values()) == {1}, unlucky


def test_nothing_is_done_until_the_status_is_written():
    world = World(job(workers(1, "ExitCode"))).run().exit("worker-0", 137)

    def refuse(method, resource, body):
        raise refusal(500) if resource == "tfjobs" else AssertionError(resource)

    world.before_write = refuse
    assert world.settle(100).attempts == {"worker-0": 1}


def test_caches_that_lag_cause_no_repeated_write():
    world = World(job(workers(6)))
    world.freeze_caches()
    world.before_write = lambda method, resource, body: tried.append(resource)
    tried = []

    world.settle(20)
    assert (tried.count("pods"), tried.count("services")) == (6, 6)


@pytest.mark.parametrize("stage", ["waiting", "running", "suspended", "ended"])
def test_an_idle_operator_writes_nothing_even_when_it_is_new(stage):
    world = World(job(suspend=stage == "suspended")).settle()
    if stage in ("running", "ended"):
        world.run()
    if stage == "ended":
        world.exit("worker-0", 1).settle(5)
    before = len(world.writes), len(world.told)

    world.settle(3600).restart_operator()
    world.settle(3600)
    assert (len(world.writes), len(world.told)) == before


def test_a_full_quota_is_told_and_tried_again_ever_more_rarely():
    world, tries = World(job()), []

    def quota(method, resource, body):
        if resource == "pods":
            tries.append(world.now)
            raise refusal(403, f'pods "{body["metadata"]["name"]}" is forbidden: exceeded quota: gpus')

    world.before_write = quota
    assert "exceeded quota: gpus" in world.settle(100).condition["message"]
    assert [later - earlier for earlier, later in itertools.pairwise(tries)] == [1, 2, 4, 8, 16, 32]

    world.before_write = lambda *_: None
    assert len(world.settle(60).pods) == 2
    assert "quota" not in world.condition["message"]


def test_a_pod_of_the_same_name_that_is_not_the_jobs_is_never_touched():
    world = World(job(workers(1), cleanPodPolicy="All", activeDeadlineSeconds=50))
    stranger = world.add("pods", {"metadata": {"name": "fit-worker-0"}, "spec": {}})

    assert "fit-worker-0 exists, and is not this job's" in world.settle(10).condition["message"]
    assert world.settle(100).pods == {"worker-0": stranger}


def test_a_job_under_upstreams_crd_is_left_alone():
    world = World(job())
    world.pruned = "tfrun"
    assert not world.settle(100).writes

    world.pruned = None
    assert len(world.settle(11).pods) == 2


def test_a_job_that_upstream_began_is_taken_over_with_its_pods_and_deadline():
    world = World(job(activeDeadlineSeconds=100)).run().settle(70)
    del world.tfjob["status"]["tfrun"]
    for pod in world.pods.values():
        pod["metadata"]["annotations"] = {}
    world.writes.clear()
    world.restart_operator()

    assert {resource for _, resource, _ in world.settle(29).writes} == {"tfjobs"}
    assert world.settle(1).condition["reason"] == "DeadlineExceeded"


def test_a_damaged_record_fails_the_job_and_a_newer_one_is_left_alone():
    world = World(job()).run()
    world.edit(lambda tfjob: tfjob["status"]["tfrun"].update(ledger="rubbish", format=2))
    assert world.condition["type"] == "Running"

    world.edit(lambda tfjob: tfjob["status"]["tfrun"].update(format=1))
    assert "status.tfrun is damaged" in world.condition["message"]
