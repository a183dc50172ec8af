"""Every test runs in a folder and a TFRUN_HOME of its own. `--backend` says where the conformance suite's jobs run."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import tfrun
from tests.conformance.harness import Harness
from tests.conformance.jobs import Jobs, wait_until
from tests.conformance.local_harness import LocalHarness
from tfrun.backends.home import job_names
from tfrun.config.backends import BACKENDS

if TYPE_CHECKING:
    from playwright.sync_api import Page

pytest.register_assert_rewrite("tests.storage.contract")

# TensorFlow and botocore would otherwise look for a cloud's metadata server.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--backend",
        choices=("local", "kubernetes", "yarn", "slurm", "ssh", "toy"),
        default="local",
        help="where jobs run",
    )
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked `thorough`")


def _is_thorough(item: pytest.Item, backend: str) -> bool:
    mark = item.get_closest_marker("thorough")
    if mark is None or (mark.args and backend not in mark.args):
        return False
    return "cases" not in mark.kwargs or item.callspec.id in mark.kwargs["cases"]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    backend, is_quick = config.getoption("--backend"), config.getoption("--quick")
    can_hold = backend in BACKENDS and BACKENDS[backend].holds
    if backend == "toy":
        # It is as fast as the local backend, and has no remote store either.
        backend = "local"

    def is_left_out(item: pytest.Item) -> bool:
        needs_cluster = backend == "local" and item.get_closest_marker("on_clusters") is not None
        needs_hold = not can_hold and item.get_closest_marker("holds") is not None
        return needs_cluster or needs_hold or (is_quick and _is_thorough(item, backend))

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]
    # These take minutes each. Begun late, they would leave a core idle at the end.
    items.sort(key=lambda item: item.path.name != "test_equals_one_process.py")


def pytest_configure(config: pytest.Config) -> None:
    # Under nohup or a shell's `&` these are ignored, and the commands that tests interrupt would inherit that.
    for number, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, usual)


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    root = tmp_path_factory.mktemp("user")
    (root / "project").mkdir()
    monkeypatch.chdir(root / "project")
    monkeypatch.setenv("TFRUN_HOME", str(root / "home"))
    # No test may reach the cluster of whoever runs it.
    monkeypatch.setenv("KUBECONFIG", str(root / "no-kubeconfig"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    for name in ("TFRUN_BACKEND", "TFRUN_VERBOSE", "KUBERNETES_SERVICE_HOST", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)
    # Nor use their keys.
    for name in [name for name in os.environ if name.startswith(("AWS_", "S3_", "GS_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(root / "no-keys"))
    for name, value in NO_METADATA.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def harness_class(request: pytest.FixtureRequest) -> type[Harness]:
    if request.config.getoption("--backend") == "kubernetes":
        from tests.clusters.k8s_harness import KubernetesHarness

        return KubernetesHarness
    if request.config.getoption("--backend") == "yarn":
        from tests.clusters.yarn_harness import YarnHarness

        return YarnHarness
    if request.config.getoption("--backend") in ("slurm", "ssh"):
        from tests.clusters.hosts_harness import SlurmHarness, SshHarness

        return SlurmHarness if request.config.getoption("--backend") == "slurm" else SshHarness
    if request.config.getoption("--backend") == "toy":
        from tests.toy.harness import ToyHarness

        return ToyHarness
    return LocalHarness


@pytest.fixture
def backend(harness_class: type[Harness], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Harness]:
    """Afterwards, deletes the jobs that the test started and checks that nothing of them is left."""
    with contextlib.closing(harness_class(tmp_path, monkeypatch)) as harness:
        yield harness
        started = [tfrun.get(name) for name in job_names()]
        with contextlib.ExitStack() as deletions:
            for job in started:
                deletions.callback(job.delete)
        wait_until(lambda: [left for job in started for left in harness.leftovers(job)], lambda left: not left)


@pytest.fixture
def url() -> Iterator[str]:
    """Of a dashboard."""
    from tests.local.browsing import dashboard_url

    with dashboard_url() as address:
        yield address


@pytest.fixture
def page() -> Iterator[Page]:
    from tests.local.browsing import checked_page

    with checked_page() as opened:
        yield opened


@pytest.fixture
def jobs(backend: Harness) -> Jobs:
    return Jobs(backend)
