"""Faults of a pod that are not its task's: its limits, its init containers and its sidecars."""

import pytest

from tests.unit.operator.world import World, job, workers
from tfrun.operator.telemetry import timestamp

EMPTY_DIR = 'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". '
with_and_without_agents = pytest.mark.parametrize("agent", ["false", "true"])


def one_worker(restart="Never", agent="false", **spec):
    return World(job(workers(1, restart), {"agent": agent}, **spec)).settle()


def evict(world, message, code=137):
    world.run().exit("worker-0", code).pods["worker-0"]["status"].update(
        phase="Failed", reason="Evicted", message=message
    )
    return world.settle(5)


@with_and_without_agents
@pytest.mark.parametrize(
    ("message", "code", "advice"),
    [
        (EMPTY_DIR, 0, "sizeLimit"),
        ("Pod ephemeral local storage usage exceeds the total limit of containers 50Mi. ", 143, "ephemeral-storage"),
        ('Container tensorflow exceeded its local ephemeral storage limit "50Mi". ', 137, "ephemeral-storage"),
    ],
)
def test_a_pod_over_its_own_disk_limit_fails_the_job(agent, message, code, advice):
    world = evict(one_worker(agent=agent), message, code)

    assert world.condition["type"] == "Failed"
    assert message in world.condition["message"] and advice in world.condition["message"]


@with_and_without_agents
def test_a_pod_over_its_own_disk_limit_is_retried_within_the_backoff_limit(agent):
    world = evict(one_worker("OnFailure", agent, backoffLimit=1), EMPTY_DIR)

    assert world.attempts["worker-0"] == 2
    assert evict(world, EMPTY_DIR).condition["reason"] == "BackoffLimitExceeded"


@with_and_without_agents
def test_a_node_that_is_short_of_disk_preempts(agent):
    world = evict(one_worker(agent=agent, backoffLimit=0), "The node was low on resource: ephemeral-storage. ")

    assert world.attempts["worker-0"] == 2


@with_and_without_agents
def test_a_pod_past_its_own_deadline_fails_the_job(agent):
    world = one_worker(agent=agent).run()
    began = timestamp(world.now)
    pod = world.settle(9).exit("worker-0", 143).pods["worker-0"]
    pod["spec"]["activeDeadlineSeconds"] = 8
    pod["status"].update(reason="DeadlineExceeded", startTime=began)

    assert "time limit of 8s" in world.settle(5).condition["message"]


def test_what_becomes_of_an_agents_container_is_left_to_the_supervisor():
    world = one_worker(agent="true", backoffLimit=0).run()
    world.set_state("worker-0", "Running", world.ending(1), restartCount=3)
    assert not world.settle(5).status.ended

    world.begin_deleting(world.pods["worker-0"])
    assert not world.settle(5).status.ended
