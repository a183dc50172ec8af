import pytest

from tests.clusters.k8s_harness import KubernetesHarness

_OTHERS = ("yarn", "hosts")


@pytest.fixture
def harness_class(request, harness_class):
    """The tests here are about Kubernetes, whatever `--backend` says, but for those in yarn/ and hosts/."""
    return harness_class if request.path.parent.name in _OTHERS else KubernetesHarness


@pytest.fixture
def k8s(backend, monkeypatch):
    """A namespace of its own, which the `tfrun` command uses unasked."""
    monkeypatch.setenv("TFRUN_BACKEND", "k8s")
    return backend
