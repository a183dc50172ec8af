import pytest

from tests.clusters.k8s_harness import KubernetesHarness


@pytest.fixture
def harness_class():
    """The tests here are about Kubernetes, whatever `--backend` says."""
    return KubernetesHarness


@pytest.fixture
def k8s(backend, monkeypatch):
    """A namespace of its own, which the `tfrun` command uses unasked."""
    monkeypatch.setenv("TFRUN_BACKEND", "k8s")
    return backend
