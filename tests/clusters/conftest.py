from pathlib import Path

import pytest

from tests.clusters.k8s_harness import KubernetesHarness

_YARN_TESTS = Path(__file__).with_name("yarn")


@pytest.fixture
def harness_class(request, harness_class):
    """The tests here are about Kubernetes, whatever `--backend` says, but for those in yarn/."""
    return harness_class if request.path.is_relative_to(_YARN_TESTS) else KubernetesHarness


@pytest.fixture
def k8s(backend, monkeypatch):
    """A namespace of its own, which the `tfrun` command uses unasked."""
    monkeypatch.setenv("TFRUN_BACKEND", "k8s")
    return backend
