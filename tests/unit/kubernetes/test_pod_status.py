"""What a pod's status says of its task."""

import pytest

from tests.unit.kubernetes.pod_samples import EPOCH, deleted, exited, pod, running, stamp
from tfrun.core.job import COMMAND, JobSpec, Program, RoleSpec
from tfrun.core.policy import default_policy
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.kube.pod_status import STOPPED_ANNOTATION, pod_times, seconds, task_report

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nValueError: no label\n'


def report(of, now=20, memory_bytes=None, **options):
    role = RoleSpec("worker", 2, Program(COMMAND, ""), memory_bytes=memory_bytes)
    job = JobSpec("job", (role,), default_policy(TENSORFLOW, {"worker": 2}))
    return task_report(job, of, "worker-1", EPOCH + now, **options)


def disruption(reason, message, at):
    since = stamp(at)
    return {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": since,
    }


def test_pod_goes_from_absent_to_running_to_done():
    assert report(pod(phase="Pending", spec={"nodeName": None})).presence == "absent"
    placed = report(pod({"waiting": {"reason": "ContainerCreating"}}, "Pending"))
    assert (placed.presence, placed.ready_for, placed.attempt, placed.running) == ("present", 0, 0, False)
    started = report(pod(running()), attempt=3)
    assert (started.ready_for, started.attempt, started.running, started.failure) == (3, 3, True, None)
    done = report(pod(exited(0), "Succeeded"))
    assert (done.running, done.exit_code, done.failure) == (False, 0, None)


@pytest.mark.parametrize(
    ("state", "kind", "message"),
    [
        (exited(1, message=TRACEBACK), "error", "ValueError: no label"),
        (exited(3), "error", "exited with code 3"),
        (exited(139), "crash", "killed by SIGSEGV"),
        (exited(137, reason="OOMKilled"), "out_of_memory", "went over its memory limit of 1 GiB"),
        (exited(137, reason="ContainerStatusUnknown", startedAt=None, finishedAt=None), "preempted", "its node lost"),
    ],
)
def test_exit_is_classified(state, kind, message):
    failure = report(pod(state, "Failed"), memory_bytes=2**30).failure
    assert failure.kind == kind and failure.message.startswith(message)


def test_log_tail_supplies_a_traceback_that_the_termination_message_cut():
    assert report(pod(exited(1, message="no label"), "Failed"), log_tail=TRACEBACK).failure.exception == "ValueError"


def test_start_error_keeps_only_its_useful_clause():
    words = 'failed to create shim task: unable to start container process: exec: "python": not found: unknown'
    failed = pod(exited(128, reason="StartError", message=words, startedAt="1970-01-01T00:00:00Z"), "Failed")
    assert (report(failed).failure.kind, report(failed).failure.message) == (
        "start_failed",
        'exec: "python": not found',
    )
    assert pod_times(failed).started_at is None


def test_failed_init_container_is_an_error_with_its_exit_code():
    inits = [{"name": "download", "state": exited(6, message="no route")}]
    failure = report(pod({"waiting": {"reason": "PodInitializing"}}, "Failed", initContainerStatuses=inits)).failure
    assert (failure.kind, failure.exit_code, failure.last_lines) == ("error", 6, "no route")


@pytest.mark.parametrize(("sidecar", "phase"), [(running(), "Running"), (exited(137, reason="OOMKilled"), "Failed")])
def test_sidecar_neither_fails_a_task_nor_keeps_it_running(sidecar, phase):
    statuses = [{"name": "proxy", "state": sidecar}, {"name": "tensorflow", "state": exited(0)}]
    seen = report(pod(phase=phase, containerStatuses=statuses))
    assert (seen.running, seen.exit_code, seen.failure) == (False, 0, None)


def test_exit_of_0_after_a_preemption_is_a_preemption():
    condition = disruption("PreemptionByScheduler", "preempting for a higher priority pod", at=8)
    failure = report(pod(exited(0), "Succeeded", deleted(8), conditions=[condition])).failure
    assert (failure.kind, failure.message, failure.at) == ("preempted", condition["message"], EPOCH + 8)


def test_disruption_that_is_only_intended_is_no_failure():
    assert report(pod(running(), conditions=[disruption("EvictionByEvictionAPI", "evicting", at=8)])).failure is None


@pytest.mark.parametrize("conditions", [[], [disruption("TerminationByKubelet", "The node was low on memory.", at=11)]])
def test_kubelets_eviction_wins_over_the_signal(conditions):
    evicted = pod(exited(137), "Failed", conditions=conditions, reason="Evicted", message="The node was low on memory.")
    assert (report(evicted).failure.kind, report(evicted).failure.message) == (
        "preempted",
        "The node was low on memory",
    )


def test_pod_that_its_node_turned_away_was_preempted():
    assert report(pod(phase="Failed", reason="OutOfcpu", message="Pod was rejected")).failure.kind == "preempted"


def test_deleted_pod_runs_out_its_grace_but_not_for_ever():
    going = pod(running(), metadata=deleted(15))
    assert report(going).running and report(going).failure.message == "its pod was deleted"
    assert not report(going, now=200).running


@pytest.mark.parametrize(("code", "kind"), [(0, None), (3, "error")])
def test_deletion_after_the_end_changes_nothing(code, kind):
    failure = report(pod(exited(code), "Failed", deleted(15, grace_s=0))).failure
    assert (failure and failure.kind) == kind


def test_deadline_is_a_timeout_unless_we_set_it_to_stop_the_pod():
    late = {"activeDeadlineSeconds": 5}
    assert report(pod(exited(143), spec=late)).failure.kind == "timeout"
    assert report(pod(exited(0, at=4), "Failed", spec=late)).failure is None
    stopped = report(pod(exited(143), "Failed", {"annotations": {STOPPED_ANNOTATION: "true"}}, late))
    assert stopped.stopped_by_us and stopped.failure is None


def test_container_that_the_kubelet_restarts_is_still_running():
    seen = report(pod(exited(1), spec={"restartPolicy": "OnFailure"}))
    assert seen.running and seen.failure is None
    assert not report(pod(exited(0), spec={"restartPolicy": "OnFailure"})).running


def test_timestamps_may_have_a_fraction_and_a_zone():
    assert seconds("1970-01-01T01:00:05.123456789+01:00") == seconds("1970-01-01T00:00:05Z") == 5
