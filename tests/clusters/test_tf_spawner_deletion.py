"""Deleting a run whose script ignores SIGTERM, as Python does when it is a container's first process."""

from pathlib import Path

import pytest

from tests.clusters.k8s_cluster import PYTHON_IMAGE, wait_for
from tests.clusters.plain_user import new_user

pytestmark = pytest.mark.thorough

POD = "spec: {terminationGracePeriodSeconds: 600, containers: [{name: main, command: [sleep, '600']}]}"


@pytest.mark.parametrize("command", ["tf-spawner -d", "tfrun delete tf-spawner"])
def test_it_does_not_wait_out_the_pods_grace_period(monkeypatch, command):
    Path("pod.yaml").write_text(POD)
    Path("train.py").write_text("")
    with new_user(monkeypatch, restricted=False) as user:
        user.type("tf-spawner", "-i", PYTHON_IMAGE, "train.py")
        wait_for("both pods to run", lambda: user.phases() == ["Running"] * 2)

        user.type(*command.split(), answer="y\n")
        assert user.objects() == {}
