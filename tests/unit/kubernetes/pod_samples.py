"""Pods as the API shows them, with times in seconds from 0."""

import time

EPOCH = 1_800_000_000


def stamp(second):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(EPOCH + second))


def running(since=2):
    return {"running": {"startedAt": stamp(since)}}


def exited(code, at=10, since=2, **more):
    return {"terminated": {"exitCode": code, "startedAt": stamp(since), "finishedAt": stamp(at), **more}}


def pod(state=None, phase="Running", metadata=(), spec=(), conditions=(), **status):
    """With no `state`, its container has no status."""
    placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(1)}
    return {
        "metadata": {"name": "pod", "uid": "uid", "creationTimestamp": stamp(0), **dict(metadata)},
        "spec": {"nodeName": "node", "restartPolicy": "Never", **dict(spec)},
        "status": {
            "phase": phase,
            "startTime": stamp(1),
            "conditions": [placed, *conditions],
            "containerStatuses": [{"name": "tensorflow", "state": state}] if state else [],
            **status,
        },
    }


def deleted(at, grace_s=30):
    return {"deletionTimestamp": stamp(at + grace_s), "deletionGracePeriodSeconds": grace_s}
