"""Running a binary of Kubeflow's training operator 1.9 outside the cluster, for TFJobs in one namespace."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.clusters.k8s_cluster import Cluster, pki, wait_for

# The best of its settings for one large job.
UNLIMITED = ["--kube-api-qps=100000", "--kube-api-burst=100000", "--controller-threads=8"]
# It waits for a certificate at this fixed path, where a pod would have its Secret mounted.
_CERTIFICATES = Path("/tmp/k8s-webhook-server/serving-certs")
_WEBHOOKS = "validator.training-operator.kubeflow.org"


@contextlib.contextmanager
def upstream_operator(binary: str, namespace: str, flags: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        _stand_in_for_webhook(namespace, cleanup)
        log = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "log")
        ports = ["--metrics-bind-address=0", "--health-probe-bind-address=0"]
        process = subprocess.Popen(
            [binary, "--enable-scheme=tfjob", f"--namespace={namespace}", *ports, *flags],
            env={**os.environ, "KUBECONFIG": str(Cluster.admin_kubeconfig), "MY_POD_NAMESPACE": namespace},
            stdout=cleanup.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        wait_for("upstream to start", lambda: "Starting workers" in log.read_text() or process.poll() is not None)
        if process.poll() is not None:
            raise SystemExit(f"{binary} exited with {process.returncode}:\n{log.read_text()[-2000:]}")
        yield


def _stand_in_for_webhook(namespace: str, cleanup: contextlib.ExitStack) -> None:
    """It will not start without these. The webhook has no rules, so upstream is spared the time of being called."""
    for folder in (_CERTIFICATES.parent, _CERTIFICATES):
        folder.mkdir()
        cleanup.callback(folder.rmdir)
    for name, source in {"tls.crt": pki.SERVER_CERT, "tls.key": pki.SERVER_KEY}.items():
        (_CERTIFICATES / name).symlink_to(source)
        cleanup.callback((_CERTIFICATES / name).unlink)
    Cluster.kubectl("create", "secret", "generic", "training-operator-webhook-cert", "-n", namespace)
    webhook = {
        "name": _WEBHOOKS,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": namespace, "name": "training-operator"}},
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    Cluster.kubectl("create", "-f", "-", input={**head, "metadata": {"name": _WEBHOOKS}, "webhooks": [webhook]})
    cleanup.callback(Cluster.kubectl, "delete", head["kind"], _WEBHOOKS)
