"""Someone with `edit` in a namespace of their own, who types commands."""

import contextlib
import json
import secrets
import subprocess
from collections.abc import Iterator

import pytest

from tests.clusters.k8s_cluster import Cluster, wait_for


class User:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster, self.namespace = cluster, namespace

    def type(self, *words: str, code: int = 0, answer: str = "") -> subprocess.CompletedProcess:
        done = subprocess.run(words, input=answer, capture_output=True, text=True, timeout=240)
        assert done.returncode == code, done.stdout + done.stderr
        assert "/tfrun/cli/" not in done.stderr and "/tfrun/compat/" not in done.stderr, done.stderr
        return done

    def json(self, verb: str, *words: str, code: int = 0):
        return json.loads(self.type("tfrun", verb, "-o", "json", *words, code=code).stdout)

    def as_admin(self, *words: str, **options) -> str:
        return self.cluster.kubectl("-n", self.namespace, *words, **options)

    def objects(self, kinds: str = "pods,services,secrets,configmaps") -> dict[str, dict]:
        """By names such as "Pod/worker0", without the one that Kubernetes puts in every namespace."""
        items = json.loads(self.as_admin("get", kinds, "--output=json"))["items"]
        named = {f"{item['kind']}/{item['metadata']['name']}": item for item in items}
        named.pop("ConfigMap/kube-root-ca.crt", None)
        return named

    def phases(self) -> list[str]:
        return [pod["status"]["phase"] for pod in self.objects("pods").values()]

    def set_quota(self, hard: str) -> None:
        self.as_admin("create", "quota", "room", f"--hard={hard}")
        wait_for("the quota to count", lambda: self.as_admin("get", "quota", "room", "-o=jsonpath={.status.used}"))


@contextlib.contextmanager
def new_user(monkeypatch: pytest.MonkeyPatch, restricted: bool = True) -> Iterator[User]:
    cluster, name = Cluster.current(), f"plain-{secrets.token_hex(3)}"
    monkeypatch.setenv("KUBECONFIG", str(cluster.make_namespace(name, restricted)))
    try:
        yield User(cluster, name)
    finally:
        cluster.delete_namespace(name)
