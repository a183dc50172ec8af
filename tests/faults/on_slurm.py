"""The matrix on Slurm."""

from tests.clusters.hosts_harness import SlurmHarness
from tests.faults.on_hosts import HostsScene


class SlurmScene(HostsScene):
    backend, harness_class = "slurm", SlurmHarness

    def options(self):
        return {**super().options(), "sbatch": "--nodes=2"}
