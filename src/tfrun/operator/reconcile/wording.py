"""tfrun's advice names flags. The author of a TFJob has fields and annotations instead."""

from __future__ import annotations

import re
from dataclasses import replace

from tfrun.core.causes import Failure
from tfrun.core.status import JobStatus

_FIELDS = {
    "max-restarts": "backoffLimit",
    "timeout": "activeDeadlineSeconds",
    **{name: f"tfrun/{name}" for name in ("start-timeout", "evaluator-timeout", "hang-timeout")},
    "memory": "resources.limits.memory",
    "cpus": "resources.limits.cpu",
    "disk": "resources.limits.ephemeral-storage",
    "gpus": "the GPUs of each pod",
    "workers": "replicas",
    "image": "image",
    "no-agent": 'the annotation tfrun/agent: "false"',
    "pull-secret": "imagePullSecrets",
    "node-selector": "nodeSelector",
    "toleration": "tolerations",
    "service-account": "serviceAccountName",
    "priority-class": "priorityClassName",
}
# A flag, perhaps with a value for one role, as in `--memory worker=8Gi`.
_FLAG = re.compile(rf"(?<![\w-])--({'|'.join(_FIELDS)})(?![\w-])(?: \w+=(\w+))?")


def in_fields(text: str) -> str:
    """Replace each flag by its field. The words around a flag are never looked at."""
    return _FLAG.sub(lambda match: _FIELDS[match[1]] + (f": {match[2]}" if match[2] else ""), text)


def reworded(status: JobStatus) -> JobStatus:
    """An exception's text is the user's own, and stays as it is."""
    is_theirs = bool(status.cause and status.cause.exception)
    return replace(
        status,
        cause=status.cause and _reworded(status.cause),
        detail=status.detail if is_theirs else in_fields(status.detail),
        note=in_fields(status.note),
        advice=status.advice and in_fields(status.advice),
    )


def _reworded(failure: Failure) -> Failure:
    return failure if failure.exception else replace(failure, message=in_fields(failure.message))
