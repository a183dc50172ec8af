"""What the matrix has alike on Slurm and on SSH."""

from __future__ import annotations

import shutil

import psutil

from tests.clusters.hosts_cluster import layout, lifecycle
from tests.clusters.hosts_harness import HostsHarness
from tests.conformance.jobs import task_of
from tests.faults.scene import Scene
from tests.faults.witness import Witness


class HostsScene(Scene):
    lost_timeout_s = 30.0
    harness_class: type[HostsHarness]

    def set_up(self) -> None:
        self.harness = self.harness_class(self.folder, self.monkeypatch)
        self.witness = Witness(self.folder / "witness")

    def agent(self, task: str) -> psutil.Process:
        return self.harness.agent(self.name, task)

    def supervisor(self) -> psutil.Process:
        return self.harness.supervisor(self.name)

    def lose_node(self, task: str) -> None:
        address = task_of(self.job.status(), task).host
        (node,) = (name for name, each in layout.NODES.items() if each == address)
        work_dirs = list(self.folder.glob(f"tmp/tfrun-*/{task}.*"))
        lifecycle.power("off", node)
        # A node clears its temporary files as it boots. Here they are among the client's.
        for work_dir in work_dirs:
            shutil.rmtree(work_dir.parent)
        self.until_the_end.callback(self.harness.power_on, node)

    def has_first_trace(self) -> bool:
        return bool(self.harness.files())

    def is_half_made(self) -> bool:
        return self.find() is None

    def let_a_day_pass(self) -> None:
        self.harness.clear_as_a_day_later()

    def remains(self) -> list[str]:
        return [*super().remains(), *self.harness.files()]
