"""`logs` and `exec` while what the cluster says of a job's pods lags behind what has happened."""

from types import SimpleNamespace

import pytest

from tests.unit.kubernetes.pod_samples import EPOCH, pod, running
from tfrun.backends.kubernetes import supervisor_log
from tfrun.backends.kubernetes.supervised import job as supervised
from tfrun.backends.kubernetes.supervised.job import SupervisedJob
from tfrun.operator.telemetry import timestamp

NOTES = {"batch.kubernetes.io/job-completion-index": "0", "tfrun/roles": "worker=1"}
TASK = pod(running(), "Running", {"name": "fit-worker-0", "annotations": NOTES})


@pytest.mark.parametrize(
    ("made_at", "is_lost"), [(None, True), (EPOCH + 900, True), (EPOCH - 9, False)], ids=["gone", "replaced", "silent"]
)
def test_an_empty_log_gives_way_to_the_tasks_own_if_they_are_older_than_the_supervisor(monkeypatch, made_at, is_lost):
    objects = SimpleNamespace(
        name="fit",
        hold_id="",
        kube=SimpleNamespace(log_lines=lambda *_, **__: [f"{timestamp(EPOCH)} loss 0.5".encode()]),
        items=lambda *_: [TASK],
        newest_pod=lambda: made_at and {"metadata": {"creationTimestamp": timestamp(made_at)}},
    )
    monkeypatch.setattr(supervisor_log, "entries", lambda job, follow: [])

    texts = [entry.text for entry in SupervisedJob(objects).entries(follow=False)]
    assert texts[1:] == ["loss 0.5\n"] * is_lost
    assert any("went with the supervisor's pod" in text for text in texts) == is_lost


def test_exec_waits_for_the_kubelet_to_report_the_pod(monkeypatch):
    listings = [[], [TASK]]
    objects = SimpleNamespace(name="fit", hold_id="", kube=None, about={"python": None})
    objects.items = lambda *_: listings.pop(0)
    monkeypatch.setattr(supervised, "run_attached", lambda kube, name, *_: name)

    assert SupervisedJob(objects).exec("worker-0", ["true"], print) == "fit-worker-0"
