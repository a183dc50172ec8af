"""A job's status when its ApplicationMaster cannot speak for it: before it runs, between two, and after the last."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrun.backends.yarn.container.exits import gist
from tfrun.backends.yarn.container.layout import SUBMITTING_S, verdict_prefix
from tfrun.core import causes
from tfrun.core.ledger import CANCELLED, FAILED, SUCCEEDED
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus

UNKNOWN_TO_YARN = "UNKNOWN"
KILLED_BY_US = "Cancelled with tfrun."
_UNRECORDED = "Its end could not be recorded in tfrun's folder, so its log may be cut short. Check your HDFS quota."
_ENDED = ("FINISHED", "FAILED", "KILLED")


@dataclass(frozen=True)
class Report:
    """What the ResourceManager says of an application."""

    id: str
    state: str
    diagnostics: str = ""
    finished_at: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.state in _ENDED


def interpret(status: JobStatus, report: Report, now: float) -> JobStatus | Gone:
    """What the report means for a job whose last recorded `status` has not ended."""
    said, at = gist(report.diagnostics), report.finished_at or now
    if report.state == "KILLED":
        note = f"YARN killed {report.id}: {said}" if KILLED_BY_US not in said else ""
        return Gone("killed in YARN", at, ended_as=CANCELLED, note=note)
    for state in (SUCCEEDED, FAILED, CANCELLED):
        if report.state == "FINISHED" and report.diagnostics.startswith(prefix := verdict_prefix(state)):
            return Gone(report.diagnostics.removeprefix(prefix), at, ended_as=state, note=_UNRECORDED)
    if report.is_over:
        reason = f"its ApplicationMaster failed: {said or 'YARN gave no reason'}"
        advice = f"Its own output: yarn logs -applicationId {report.id}"
        return Gone(reason, at, never_ran=status.started_at is None, advice=advice)
    if report.state == UNKNOWN_TO_YARN and (status.started_at or now - status.created_at > SUBMITTING_S):
        reason = f"YARN does not know {report.id}: it was never submitted, or the ResourceManager has lost it"
        return Gone(reason, now, is_certain=False)
    if report.state == "RUNNING":
        return status
    if status.started_at is not None:
        return replace(status, detail="YARN is replacing its ApplicationMaster")
    if not said or "is launched" in said or "has assigned a container" in said:
        return replace(status, detail="starting its ApplicationMaster")
    without_time = said.partition("] ")[2] if said.startswith("[") else said
    message = f"its ApplicationMaster waits for room: {without_time}"
    return replace(
        status, detail=message, cause=causes.Failure(None, causes.UNSCHEDULABLE, message, now, status.restarts + 1)
    )
