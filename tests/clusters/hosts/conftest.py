import pytest

from tests.clusters.hosts_harness import SlurmHarness, SshHarness


@pytest.fixture
def harness_class(request):
    """A module here is about the backend in its name, whatever `--backend` says."""
    return SshHarness if request.path.stem.startswith("test_ssh") else SlurmHarness
