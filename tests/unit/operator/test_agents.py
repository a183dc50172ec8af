import base64
import json
import tempfile
from dataclasses import replace

from tests.unit.operator.world import World, job, workers
from tfrun.backends.kubernetes.pod.status_feed import steady
from tfrun.core.causes import Failure
from tfrun.core.status import JobStatus, TaskStatus
from tfrun.runtime.record.status_codec import MARK, encode_status

TASKS = tuple(TaskStatus(f"worker-{index}", "worker", index, "Running", cpu_cores=0.5) for index in range(2))
RUNNING = JobStatus("fit", "kubernetes", "Running", tasks=TASKS, created_at=1.0, started_at=2.0, phase="training")


def started(more_roles=(), **spec):
    world = World(job({**workers(2, "ExitCode"), **dict(more_roles)}, {"agent": "true"}, **spec)).run()
    statuses = world.pods["supervisor"]["status"]["containerStatuses"]
    statuses.append({**statuses[0], "name": "status"})
    return says(world, RUNNING)


def feed(world, status, limit="-"):
    world.logs["fit-supervisor"] = f"{limit} {encode_status(steady(status), 15_000).rpartition(MARK)[2]}"


def says(world, status, limit="-"):
    feed(world, status, limit)
    return world.settle(6)


def test_the_supervisor_gets_the_jobs_policy_and_the_operator_needs_no_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null/none")
    monkeypatch.setenv("OPERATORS_OWN", "private")
    world = started(backoffLimit=7)

    ((name, secret),) = world.of("secrets").items()
    document = base64.b64decode(secret["data"]["job.json"]).decode()
    policy = json.loads(document)["spec"]["policy"]
    assert (policy["max_restarts"], policy["deciders"], policy["barrier"]) == (7, ["worker-0"], True)
    assert "private" not in document
    assert {pod["spec"]["volumes"][0]["secret"]["secretName"] for pod in world.pods.values()} == {name}
    assert (
        world.of("services")["fit"]["spec"]["selector"].items()
        <= world.pods["supervisor"]["metadata"]["labels"].items()
    )


def test_the_status_is_the_supervisors_and_its_measurements_cause_no_write():
    world = started()
    assert world.tfjob["status"]["replicaStatuses"] == {"Worker": {"active": 2}}
    before = len(world.writes)

    says(world, replace(RUNNING, duration_s=9, training_s=7, tasks=tuple(replace(each, cpu_cores=2) for each in TASKS)))
    assert len(world.writes) == before
    says(world, replace(RUNNING, state="Failed", cause=Failure("worker-1", "crash", "x"), ended_at=9), "restarts")
    assert world.condition["reason"] == "BackoffLimitExceeded"


def test_a_task_that_is_being_launched_is_asked_after_every_second():
    world = started()
    # Twice, since one of the slower looks may happen to fall in the time given.
    for wait_s in (0, 2):
        says(world, replace(RUNNING, tasks=(TASKS[0], replace(TASKS[1], state="Pending")))).settle(wait_s)
        assert world.tfjob["status"]["replicaStatuses"] == {"Worker": {"active": 1}}
        feed(world, RUNNING)
        assert world.settle(1.5).tfjob["status"]["replicaStatuses"] == {"Worker": {"active": 2}}


def test_a_lost_supervisor_is_replaced_and_what_it_told_is_kept():
    world = says(started(), replace(RUNNING, restarts=3))
    world.remove("pods", "fit-supervisor")

    assert world.settle(5).attempts == {"worker-0": 1, "worker-1": 1, "supervisor": 2}
    assert (world.status.restarts, world.condition["type"]) == (3, "Running")


def test_the_verdict_is_found_with_an_agent_when_the_supervisor_has_gone():
    world = started()
    world.remove("pods", "fit-supervisor")
    world.exit("worker-1", 0, message=encode_status(replace(RUNNING, state="Succeeded", ended_at=9)))

    assert world.settle().condition["type"] == "Succeeded"


def test_an_agent_that_exits_with_no_verdict_is_no_success():
    assert started().exit("worker-0", 0).exit("worker-1", 0).settle().condition["type"] == "Failed"


def suspended_after(status):
    """The operator has not read this status yet when it is told to suspend."""
    world = started({"Evaluator": {}})
    feed(world, status)
    world.edit(lambda tfjob: tfjob["spec"].setdefault("runPolicy", {}).update(suspend=True))
    return world.settle()


def test_a_job_that_is_suspended_after_training_does_not_train_again():
    tasks = (replace(TASKS[0], state="Succeeded", exit_code=0), TASKS[1])
    world = suspended_after(replace(RUNNING, tasks=tasks, trained_at=5.0))

    assert world.condition["type"] == "Succeeded"
    assert [task.state for task in world.status.tasks] == ["Succeeded", "Stopped", "Stopped"]


def test_a_suspension_does_not_hide_an_evaluator_that_has_failed():
    failed = replace(RUNNING, tasks=(*TASKS, TaskStatus("evaluator-0", "evaluator", 0, "Failed")), trained_at=5.0)
    world = suspended_after(failed)
    says(world, replace(failed, state="Failed", cause=Failure("evaluator-0", "error", "x"), ended_at=9))

    assert world.condition["type"] == "Failed"


def test_a_job_that_is_suspended_in_training_gives_up_its_pods():
    world = suspended_after(RUNNING)

    assert world.condition["type"] == "Suspended"
    assert ["deletionTimestamp" in pod["metadata"] for pod in world.pods.values()] == [True] * 4


def test_rubbish_from_the_users_image_is_passed_over():
    world = started()
    world.logs["fit-supervisor"] = "- eJyLjgUAARUAuQ=="

    assert world.settle(10).condition["type"] == "Running"


def test_released_agents_get_a_moment_to_exit_by_themselves():
    world = says(started(), replace(RUNNING, state="Succeeded", ended_at=9))
    assert not any("activeDeadlineSeconds" in pod["spec"] for pod in world.pods.values())

    assert all("activeDeadlineSeconds" in pod["spec"] for pod in world.settle(15).pods.values())


def test_agents_patch_keras_unless_an_annotation_says_no():
    def submitted(**notes):
        world = World(job({**workers(2), "Evaluator": {}}, {"agent": "true", **notes})).run()
        (secret,) = world.of("secrets").values()
        spec = json.loads(base64.b64decode(secret["data"]["job.json"]))["spec"]
        return spec["keras_patch"], spec["evaluator_in_cluster"], spec["warnings"]

    assert submitted() == (True, None, [])
    assert submitted(**{"keras-patch": "false", "evaluator-in-cluster": "false"}) == (False, False, [])
