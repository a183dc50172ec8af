"""Faults of a pod that are not its task's: its limits, its init containers and its sidecars."""

import pytest

from tests.unit.operator.world import Server, World, job, workers
from tfrun.backends.kubernetes.tfjobs.job import OperatorJob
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


def initialize(world, state, task="worker-0", **more):
    """As the kubelet shows it: a pod fails with its init container only if that will not be run again."""
    pod = world.pods[task]
    is_final = pod["spec"]["restartPolicy"] == "Never" and "terminated" in state
    world.set_state(task, "Failed" if is_final else "Pending", {"waiting": {"reason": "PodInitializing"}})
    pod["status"]["initContainerStatuses"] = [{"name": "fetch", "state": state, **more}]
    return world.settle(5)


@with_and_without_agents
@pytest.mark.parametrize(
    ("restart", "code", "is_retried"),
    [("Never", 137, False), ("ExitCode", 3, False), ("ExitCode", 137, True), ("OnFailure", 3, True)],
)
def test_an_init_container_follows_the_restart_policy(agent, restart, code, is_retried):
    world = World(job(workers(1, restart), {"agent": agent}, backoffLimit=1), group_restart=True).settle()
    failed = world.ending(code, message="looking\nno such bucket\n")
    assert initialize(world, failed).status.ended != is_retried

    if is_retried:
        assert (
            initialize(world, failed, restartCount=int(agent == "true")).condition["reason"] == "BackoffLimitExceeded"
        )
    assert "in its init container fetch: no such bucket" in world.condition["message"]


def test_the_output_of_a_failed_init_container_is_in_its_status_and_in_the_log():
    manifest = job(workers(1))
    manifest["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] = [
        {"name": "fetch", "image": "a"}
    ]
    world = World(manifest).settle()
    initialize(world, world.ending(3)).logs["fit-worker-0"] = f"{timestamp(world.now)} no such bucket"
    world.pod_events = list(world.pods.values())  # The server answers any list with these.

    assert world.pods["worker-0"]["spec"]["initContainers"][0]["terminationMessagePolicy"] == "FallbackToLogsOnError"
    assert [each.text for each in OperatorJob(Server(world), world.tfjob).entries(False)] == ["no such bucket\n"]


def test_a_slow_init_container_is_named_but_hides_no_pod_that_is_stuck():
    world = initialize(World(job(), start_timeout=100).settle().run("worker-1"), {"running": {}})
    assert "the init container fetch has not finished" in world.condition["message"]
    assert all(reason.startswith("Successful") for reason, _ in world.told)

    world = World(job(), start_timeout=100).settle()
    world.set_state("worker-1", "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
    assert "ImagePullBackOff" in initialize(world, {"running": {}}).settle(100).condition["message"]


@with_and_without_agents
def test_a_native_sidecar_is_no_init_container(agent):
    world = one_worker("OnFailure", agent, backoffLimit=0)
    world.pods["worker-0"]["spec"]["initContainers"] = [{"name": "fetch", "restartPolicy": "Always"}]

    assert not initialize(world, world.ending(1), restartCount=2).status.ended


def beside(world, task, own, sidecar):
    world.set_state(task, "Running", own)
    world.pods[task]["status"]["containerStatuses"].append({"name": "upload", "state": sidecar})
    return world


def of_sidecars(world):
    return [f"{reason}: {message}" for reason, message in world.told if reason.startswith("Sidecar")]


@pytest.mark.parametrize("restart", ["Never", "OnFailure"])
def test_a_sidecar_that_fails_is_warned_of_and_fails_no_job(restart):
    world = one_worker(restart, backoffLimit=0).run()
    beside(world, "worker-0", world.ending(0), world.ending(1, message="upload failed\n")).settle(5)

    (said,) = of_sidecars(world)
    assert world.condition["type"] == "Succeeded"
    assert "upload of fit-worker-0 exited with code 1: upload failed. `kubectl logs fit-worker-0 -c upload`" in said


def test_a_sidecar_that_cannot_start_is_warned_of_once_for_all_pods():
    world = World(job()).run()
    for task in world.pods:
        beside(world, task, {"running": {"startedAt": timestamp(world.now)}}, {"waiting": {"reason": "ErrImagePull"}})

    (said,) = of_sidecars(world.settle(5))
    assert "cannot start: ErrImagePull" in said


@pytest.mark.parametrize(("task", "annotation"), [("worker-0", "sidecar-grace"), ("worker-1", "linger")])
def test_a_sidecar_that_is_cut_short_names_the_annotation_to_raise(task, annotation):
    world = World(job()).run().exit("worker-0", 0).exit("worker-1", 0)
    assert not of_sidecars(beside(world, task, world.ending(0), {"running": {}}).settle(9))

    (said,) = of_sidecars(world.settle(30))
    assert f"raise tfrun/{annotation}." in said and world.condition["type"] == "Succeeded"


def test_an_init_container_whose_command_is_missing_is_not_retried():
    world = one_worker("ExitCode")
    initialize(world, world.ending(128, reason="StartError", message='exec: "fetsh": executable file not found'))

    assert world.condition["type"] == "Failed" and "fetsh" in world.condition["message"]
