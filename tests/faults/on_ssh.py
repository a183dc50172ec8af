"""The matrix on hosts that take SSH."""

from types import MappingProxyType

from tests.clusters.hosts_harness import HOSTS, SshHarness
from tests.faults.on_hosts import HostsScene


class SshScene(HostsScene):
    backend, harness_class = "ssh", SshHarness
    place = MappingProxyType({"hosts": HOSTS})
