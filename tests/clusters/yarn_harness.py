"""The YARN harness. The test cluster's nodes are on this machine, so it finds containers by their processes."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import psutil
import pytest

from tests.clusters.yarn_cluster import Cluster
from tests.conformance.jobs import task_of, wait_until
from tfrun import Handle
from tfrun.backends.yarn.backend import open_hadoop
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import Store

# Packed environments outlive a test's own TFRUN_HOME, as they outlive a user's jobs.
ENVIRONMENTS = Path.home() / ".cache/tfrun-tests/yarn-environments"


class YarnHarness:
    name = "yarn"

    def __init__(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, cluster: Cluster | None = None) -> None:
        self.cluster = cluster or Cluster.current()
        self.cluster.apply(monkeypatch)
        monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        monkeypatch.setenv("TFRUN_CACHE_DIR", str(ENVIRONMENTS))
        self._mounted = tmp_path / "mounted"

    def options(self, tensorflow: bool = False, shared_outputs: bool = False) -> dict[str, Any]:
        """Shipping an environment has tests of its own. These jobs use the one that the nodes can see."""
        options = {"backend": self.name, "lost_timeout": "30s", "environment": f"node:{sys.prefix}"}
        return {**options, "store": self._mounted} if shared_outputs else options

    def named_store(self, kind: str) -> tuple[dict[str, Any], Store]:
        if kind == "folder":
            return {"store": self._mounted}, FolderStore(self._mounted)
        url = f"{self.cluster.hdfs_url}/tmp/store-{os.urandom(4).hex()}"
        return {"store": url}, open_hadoop(url, {})

    def fences(self, job: Handle, store: Store) -> Store:
        return self._staging(job).at("fences")

    def damage_record(self, job: Handle) -> None:
        for document in ("job.json", "status.json", "ledger.json"):
            self._staging(job).write(document, b"")

    def _staging(self, job: Handle) -> Store:
        return open_hadoop(f"{self.cluster.hdfs_url}/user/alice/.tfrun/jobs/{job.name}", {})

    def signal_process(self, job: Handle, task: str, number: int) -> None:
        def send() -> bool:
            # The record is written a moment late, so it may still name the last attempt's process.
            running = task_of(job.status(), task)
            with contextlib.suppress(ProcessLookupError):
                if running.state == "Running":
                    os.kill(running.pid, number)
                    return True
            return False

        wait_until(send)

    def preempt(self, job: Handle, task: str) -> None:
        self.agent(job, task)[1].send_signal(signal.SIGTERM)

    def lose_machine(self, job: Handle, task: str) -> None:
        self.cluster.kill_container(self.agent(job, task)[0].id)

    def kill_supervisor(self, job: Handle) -> None:
        self.cluster.kill_master(self.application_id(job))

    def leftovers(self, job: Handle) -> list[str]:
        left = []
        for application in self.cluster.applications(job.name):
            left += [f"{each.id}: {each.pids}" for each in self.cluster.containers(application["id"])]
            if application["state"] not in ("FINISHED", "FAILED", "KILLED"):
                left.append(f"{application['id']} is {application['state']}")
        return left

    def close(self) -> None:
        pass

    def application_id(self, job: Handle) -> str:
        if found := self.cluster.applications(job.name):
            return found[-1]["id"]
        # A hold's application has the name of its first job.
        return json.loads(self._staging(job).read("job.json"))["held"]["id"]

    def agent(self, job: Handle, task: str) -> tuple[Any, psutil.Process]:
        """A task's container, and its first process, which leads its session."""

        def find() -> tuple[Any, psutil.Process] | None:
            for container in self.cluster.containers(self.application_id(job)):
                for pid in container.pids:
                    with contextlib.suppress(psutil.Error, ProcessLookupError):
                        if os.getsid(pid) == pid and f" agent {task} " in " ".join(psutil.Process(pid).cmdline()):
                            return container, psutil.Process(pid)
            return None

        return wait_until(find)
