import contextlib
import fcntl

import pytest

from tests.clusters.k8s_cluster import Cluster
from tests.clusters.k8s_cluster.layout import STATE
from tests.clusters.operator.rig import CRDS, Space, install_crds
from tests.clusters.operator.running import Operator, let_users_edit_tfjobs


@contextlib.contextmanager
def _turn(how):
    """Under pytest-xdist, keeps a test that changes the whole cluster apart from the others here."""
    with (STATE / "operator-tests.lock").open("w") as lock:
        fcntl.flock(lock, how)
        yield


@pytest.fixture(scope="session")
def cluster():
    """The cluster, with the CRDs."""
    current = Cluster.current()
    with _turn(fcntl.LOCK_SH):
        install_crds()
        let_users_edit_tfjobs()
    return current


@pytest.fixture
def _taking_turns(request, cluster):
    with _turn(fcntl.LOCK_EX if "bare_cluster" in request.fixturenames else fcntl.LOCK_SH):
        yield


@pytest.fixture
def bare_cluster(cluster, _taking_turns):
    """The cluster with no CRDs, and with no other test of the operator running."""
    cluster.kubectl("delete", "-f", CRDS)
    yield cluster
    cluster.kubectl("delete", "-f", CRDS, "--ignore-not-found")
    install_crds()


@pytest.fixture
def space(cluster, _taking_turns, monkeypatch):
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
