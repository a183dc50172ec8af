"""With no operator, a client reads the faults of pods, and the supervisor judges them."""

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.kubernetes.pod_samples import EPOCH, exited, pod, running
from tests.unit.tfjob import manifests
from tfrun.backends.kubernetes.pod.reported_faults import fatal_fault
from tfrun.backends.kubernetes.supervised.pod_faults import faults_in
from tfrun.core.ledger import Ledger
from tfrun.core.policy import default_policy
from tfrun.frameworks.tensorflow import TENSORFLOW

OVER_DISK = "Pod ephemeral local storage usage exceeds the total limit of containers 50Mi. "


def task_pod(state, phase, spec=(), **status):
    notes = {"batch.kubernetes.io/job-completion-index": "0", "tfrun/roles": "worker=1"}
    return pod(state, phase, {"annotations": notes}, {"restartPolicy": "OnFailure", **dict(spec)}, **status)


def evicted(message=OVER_DISK, state=None):
    return task_pod(state or exited(143), "Failed", reason="Evicted", message=message)


def initializing(state, restarts=0, **more):
    init = {"name": "fetch", "state": state, "restartCount": restarts, **more}
    return task_pod({"waiting": {"reason": "PodInitializing"}}, "Pending", initContainerStatuses=[init])


def verdict(*pods, launched_at=None, **options):
    ledger = Ledger(EPOCH, launched_at=launched_at)
    cause = fatal_fault(default_policy(TENSORFLOW, {"worker": 1}, **options), ledger, {"faults": faults_in(list(pods))})
    return cause and cause.message


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (evicted(), "50Mi. Raise --disk"),
        (evicted(state=exited(137, reason="ContainerStatusUnknown", startedAt=None, finishedAt=None)), "--disk"),
        (task_pod(exited(143), "Failed", {"activeDeadlineSeconds": 8}, reason="DeadlineExceeded"), "time limit of 8s"),
        (initializing(exited(3, message="no such bucket"), 3), "init container fetch: no such bucket"),
        (initializing(running(), 4, lastState=exited(3)), "init container fetch"),
    ],
)
def test_a_pods_own_fault_ends_the_job_unless_it_has_been_launched_since(faulty, words):
    assert words in verdict(faulty)
    assert verdict(faulty, launched_at=EPOCH + 60) is None


def test_a_nodes_pressure_and_a_slow_init_container_are_no_faults():
    assert faults_in([evicted("The node was low on resource: ephemeral-storage. "), initializing(running())]) == []


def test_faults_that_are_retried_count_against_the_limit():
    retried = {"retry_errors": True, "max_restarts": 1}
    assert not verdict(initializing(exited(3), restarts=2))
    assert not verdict(initializing(exited(3)), **retried)
    assert verdict(initializing(exited(3), restarts=1), **retried)
    assert verdict(evicted(state=exited(137)), evicted(state=exited(137)), **retried)


def test_a_probe_and_a_deadline_in_a_template_are_warned_of():
    template = manifests.pod(livenessProbe={"exec": {"command": ["false"]}})
    template["spec"]["activeDeadlineSeconds"] = 8
    path = manifests.saved(manifests.tfjob({"Worker": {"template": template}}))

    said = tfrun("--dry-run", "-b", "k8s", "-f", path).stderr
    assert "livenessProbe: each time it fails" in said and "activeDeadlineSeconds: a pod's own" in said
