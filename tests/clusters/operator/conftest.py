import contextlib

import pytest

from tests.clusters.k8s_cluster import Cluster
from tests.clusters.operator.rig import CRDS, Space, install_crds
from tests.clusters.operator.running import Operator, let_users_edit_tfjobs


@pytest.fixture(scope="session")
def cluster():
    """The cluster, with the CRDs."""
    current = Cluster.current()
    install_crds()
    let_users_edit_tfjobs()
    return current


@pytest.fixture
def bare_cluster(cluster):
    """The cluster with no CRDs. A test that uses it must be marked `alone`."""
    cluster.kubectl("delete", "-f", CRDS)
    yield cluster
    cluster.kubectl("delete", "-f", CRDS, "--ignore-not-found")
    install_crds()


@pytest.fixture
def space(cluster, monkeypatch):
    """A namespace of its own, whose user the `tfrun` command is."""
    with contextlib.closing(Space(cluster)) as own:
        monkeypatch.setenv("KUBECONFIG", str(own.kubeconfig))
        yield own


@pytest.fixture
def start_operator(space, tmp_path):
    """Starts an operator for `space`, and does not wait: `.says(message="leading")` does."""
    started = []

    def start(*flags):
        started.append(Operator(space.name, tmp_path, *flags))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        # pytest shows this only if the test has failed.
        print(f"The log of the operator {each.process.pid}:\n{each.log()[-8000:]}")


@pytest.fixture
def operator(start_operator):
    started = start_operator()
    started.says(message="leading")
    return started
