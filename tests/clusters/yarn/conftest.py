import contextlib

import pytest

from tests.clusters.yarn_cluster import Cluster, daemons, lifecycle
from tests.clusters.yarn_cluster.cluster import is_up
from tests.clusters.yarn_cluster.layout import LABELLED_NODE, Site


@pytest.fixture
def harness_class():
    """The tests here are about YARN, whatever `--backend` says."""
    from tests.clusters.yarn_harness import YarnHarness

    return YarnHarness


@pytest.fixture
def cluster(monkeypatch):
    """The plain cluster, which `tfrun` uses unasked. Nodes that the test killed are started again."""
    cluster = Cluster.current()
    with _in_use(cluster, monkeypatch):
        yield cluster


@pytest.fixture
def labelled_node(cluster):
    """The name of a third node, the only one with the label `gpu`. Two tests cannot have it at once."""
    cluster.start_node(LABELLED_NODE)
    yield LABELLED_NODE
    cluster.kill_node(LABELLED_NODE)


@pytest.fixture(scope="module")
def _secure_cluster(tmp_path_factory):
    site = Site.shared(secure=True)
    if not is_up(site):
        site = Site(tmp_path_factory.mktemp("yarn") / "secure", secure=True)
    with lifecycle.started(site) as cluster:
        yield cluster


@pytest.fixture
def secure(_secure_cluster, monkeypatch):
    """The secure variant, with alice's ticket. Unless one is up, each test module starts its own."""
    with _in_use(_secure_cluster, monkeypatch):
        yield _secure_cluster


@contextlib.contextmanager
def _in_use(cluster, monkeypatch):
    cluster.apply(monkeypatch)
    monkeypatch.setenv("TFRUN_BACKEND", "yarn")
    earlier = {app["id"] for app in cluster.applications()}
    yield
    # Shown only if the test failed. Some may be those of tests beside it.
    for app in cluster.applications():
        if app["id"] not in earlier:
            print(app["id"], app["state"], app.get("diagnostics"), cluster.container_logs(app["id"]), sep="\n")
    for node in set(cluster.site.nodes) - set(daemons.running(cluster.site)):
        cluster.start_node(node)
