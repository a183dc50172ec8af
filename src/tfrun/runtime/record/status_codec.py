"""Compresses a job's status to fit a termination message or an annotation, where it outlives the supervisor."""

from __future__ import annotations

import base64
import zlib
from dataclasses import replace

from tfrun.core.evidence import brief
from tfrun.core.status import JobStatus
from tfrun.runtime.record.documents import encode_document

MARK = "\ntfrun-status:"
# A pod's termination messages share 12 KiB among its containers, and none gets more than 4 KiB.
TERMINATION_MESSAGE_BYTES = 3000


def encode_status(status: JobStatus, most_bytes: int = TERMINATION_MESSAGE_BYTES) -> str:
    """A line for people, then the status packed. If it does not fit, its longer parts are left out."""
    lean = replace(status, usage=None, saved_stacks=None)
    without_tasks = replace(lean, tasks=(), follow_ons=(), history=status.history[-3:])
    bare = replace(without_tasks, history=(), cause=status.cause and brief(status.cause), command=())
    bare = replace(bare, warnings=(), notices=(), unsaved_tasks=status.unsaved_tasks[:3], save_error="", labels={})
    if bare.progress:
        bare = replace(bare, progress=replace(bare.progress, metrics=dict(list(bare.progress.metrics.items())[:16])))
    for candidate in (status, lean, without_tasks, bare):
        packed = zlib.compress(encode_document(candidate.to_record()), 9)
        text = f"The tfrun job {status.state.lower()}: {status.detail}{MARK}{base64.b64encode(packed).decode()}"
        if len(text.encode(errors="replace")) <= most_bytes:
            break
    return text
