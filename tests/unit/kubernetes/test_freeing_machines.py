"""What a client does to the tasks' Jobs once a job has ended."""

import time
from types import SimpleNamespace

from tests.unit.kubernetes.pod_samples import EPOCH, exited, pod
from tfrun.backends.kubernetes.supervised import job_state


def task_pod(state, phase):
    labels = {"batch.kubernetes.io/job-name": "fit-worker"}
    return pod(state, phase, {"labels": labels}, {"terminationGracePeriodSeconds": 30})


def phases_when_the_job_is_ended(*pods):
    """None if it is left alone. The first pod's sidecar stops when that pod is next asked for."""
    seen, job = [], {"metadata": {"name": "fit-worker"}, "spec": {"completions": len(pods)}}

    def items(resource, part, fields="", most=None):
        return [job] if resource == "jobs" else [] if most else list(pods)

    def get(*_):
        pods[0]["status"]["phase"] = "Succeeded"
        return pods[0]

    kube = SimpleNamespace(get=get, patch=lambda *_: seen.extend(each["status"]["phase"] for each in pods))
    job_state._free_machines(SimpleNamespace(items=items, kube=kube), 0)
    return seen or None


def test_a_job_that_only_waits_for_a_sidecar_is_left_to_complete():
    assert phases_when_the_job_is_ended(task_pod(exited(0), "Running")) is None


def test_a_job_with_a_pod_that_never_started_is_ended_after_the_others_sidecars(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: EPOCH + 11)
    stopping, stuck = task_pod(exited(0), "Running"), task_pod(None, "Pending")

    assert phases_when_the_job_is_ended(stopping, stuck) == ["Succeeded", "Pending"]
