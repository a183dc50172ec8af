"""The operator as a process outside the cluster, with exactly the rights that the chart gives it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.clusters.k8s_cluster import Cluster, wait_for
from tests.clusters.operator.rig import CHART, helm


def render(namespace: str, *templates: str, **values: str) -> str:
    settings = [f"--set={key}={value}" for key, value in {"image": "unused", **values}.items()]
    shown = [f"--show-only=templates/{name}.yaml" for name in templates]
    return helm("template", "tfrun-operator", CHART, "--namespace", namespace, *settings, *shown)


def let_users_edit_tfjobs() -> None:
    # Named for a namespace that no test installs into.
    Cluster.kubectl("apply", "--server-side", "-f", "-", input=render("tests", "user-roles"))

    def has_tfjobs() -> bool:
        rules = json.loads(Cluster.kubectl("get", "clusterrole", "edit", "--output=json"))["rules"]
        return {"get", "create"} <= {verb for rule in rules if "tfjobs" in rule["resources"] for verb in rule["verbs"]}

    wait_for("`edit` to cover TFJobs", has_tfjobs)


def operator_login(namespace: str, path: Path, **values: str) -> Path:
    """Make the chart's account and roles for watching one namespace, and write a kubeconfig for them."""
    Cluster.kubectl("apply", "-f", "-", input=render(namespace, "rbac", watchNamespace=namespace, **values))
    config = json.loads(Cluster.admin_kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": Cluster.kubectl("create", "token", "tfrun-operator", "-n", namespace).strip()
    }
    path.write_text(json.dumps(config))
    return path


class Operator:
    def __init__(self, namespace: str, folder: Path, *flags: str) -> None:
        self.user = f"system:serviceaccount:{namespace}:tfrun-operator"
        stem = folder / f"operator-{os.urandom(3).hex()}"
        self._log = stem.with_suffix(".log")
        words = [word for flag in flags for word in str(flag).split("=", 1)]
        gang = words[words.index("--gang-scheduler-name") + 1] if "--gang-scheduler-name" in words else ""
        login = operator_login(namespace, stem.with_suffix(".kubeconfig"), gangScheduler=gang)
        command = [sys.executable, "-m", "tfrun", "operator", "--namespace", namespace, "--lease-namespace", namespace]
        ports = ["--metrics-bind-address", "127.0.0.1:0", "--health-probe-bind-address", "127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *ports, *flags],
                env={**os.environ, "KUBECONFIG": str(login)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self.says(serves='metrics')['port']}/metrics"

    @property
    def health_url(self) -> str:
        """Add /healthz or /readyz."""
        return f"http://127.0.0.1:{self.says(serves='health')['port']}"

    def log(self) -> str:
        return self._log.read_text()

    def says(self, **fields: str) -> dict:
        """Wait for a line of its log with these fields, and return it."""

        def find() -> dict | None:
            has_ended = self.process.poll() is not None
            records = (json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{"))
            found = next((record for record in records if fields.items() <= record.items()), None)
            assert found or not has_ended, f"the operator exited with {self.process.returncode}:\n{self.log()}"
            return found

        return wait_for(f"the operator to log {fields}", find)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
