"""A pod to probe the cluster with."""

from typing import Any


def restricted_pod(name: str, image: str, command: list[str], uid: int = 1000, **container: Any) -> dict:
    """A pod that runs `command` once and passes the `restricted` level. Other keys go to its container."""
    main = {
        "name": "main",
        "image": image,
        "command": command,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **container,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": uid,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [main],
        },
    }
