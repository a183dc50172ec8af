"""`logs` in the time between the loss of a supervisor and any verdict that says so."""

from types import SimpleNamespace

import pytest

from tests.unit.kubernetes.pod_samples import EPOCH, pod, running
from tfrun.backends.kubernetes import supervisor_log
from tfrun.backends.kubernetes.supervised.job import SupervisedJob
from tfrun.operator.telemetry import timestamp


@pytest.mark.parametrize(
    ("made_at", "is_lost"), [(None, True), (EPOCH + 900, True), (EPOCH - 9, False)], ids=["gone", "replaced", "silent"]
)
def test_an_empty_log_gives_way_to_the_tasks_own_if_they_are_older_than_the_supervisor(monkeypatch, made_at, is_lost):
    notes = {"batch.kubernetes.io/job-completion-index": "0", "tfrun/roles": "worker=1"}
    task = pod(running(), "Running", {"name": "fit-worker-0", "annotations": notes})
    objects = SimpleNamespace(
        name="fit",
        hold_id="",
        kube=SimpleNamespace(log_lines=lambda *_, **__: [f"{timestamp(EPOCH)} loss 0.5".encode()]),
        items=lambda *_: [task],
        newest_pod=lambda: made_at and {"metadata": {"creationTimestamp": timestamp(made_at)}},
    )
    monkeypatch.setattr(supervisor_log, "entries", lambda job, follow: [])

    texts = [entry.text for entry in SupervisedJob(objects).entries(follow=False)]
    assert texts[1:] == ["loss 0.5\n"] * is_lost
    assert any("went with the supervisor's pod" in text for text in texts) == is_lost
