"""The matrix on YARN."""

from __future__ import annotations

import contextlib

import psutil

from tests.clusters.yarn_harness import YarnHarness
from tests.faults.scene import Scene
from tests.faults.witness import Witness
from tfrun import Handle


class YarnScene(Scene):
    backend, lost_timeout_s = "yarn", 30.0

    def set_up(self) -> None:
        self.harness = YarnHarness(self.folder, self.monkeypatch)
        self.cluster = self.harness.cluster
        self.witness = Witness(self.folder / "witness")

    def agent(self, task: str) -> psutil.Process:
        return self.harness.agent(self._named(), task)[1]

    def supervisor(self) -> psutil.Process:
        application = self.harness.application_id(self._named())

        def find() -> psutil.Process | None:
            """The master's Python is the parent of its JVM."""
            for container in self.cluster.containers(application):
                for pid in container.pids if container.is_master else ():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        if psutil.Process(pid).name() == "java":
                            return psutil.Process(pid).parent()
            return None

        return self.once(find)

    def lose_machine(self, task: str) -> None:
        self.harness.lose_machine(self._named(), task)

    def lose_node(self, task: str) -> None:
        node = self.harness.agent(self._named(), task)[0].node
        self.cluster.kill_node(node)
        self.cluster.start_node(node)

    def restart_manager(self) -> None:
        self._named()
        self.cluster.restart_resource_manager()

    def has_first_trace(self) -> bool:
        return bool(self.cluster.applications(self.name))

    def remains(self) -> list[str]:
        staged = f"/user/alice/.tfrun/jobs/{self.name}"
        return [*super().remains(), *([staged] if self.cluster.hdfs.exists(staged) else [])]

    def _named(self) -> Handle:
        """All that the harness needs, and there long before a JVM could find the job."""
        self.once(self.has_first_trace)
        return Handle(self.name, None)
