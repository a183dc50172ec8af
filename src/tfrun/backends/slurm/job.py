"""A job on Slurm. Its record is read first, and Slurm is asked only when that shows no live supervisor."""

from __future__ import annotations

import time
from dataclasses import replace

from tfrun.backends.remote.backend import FOLDER_VARIABLE
from tfrun.backends.remote.host.layout import TAKEN_FILE
from tfrun.backends.remote.job import RemoteJob
from tfrun.backends.slurm import commands, wording
from tfrun.backends.slurm.host.layout import HEARTBEAT_FILE
from tfrun.core.causes import UNSCHEDULABLE, Failure
from tfrun.core.ledger import CANCELLED, PENDING, RESTARTING
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.core.timing import QUEUED
from tfrun.runtime.record.documents import JOB_FILE, STATUS_FILE

_HEARTBEAT_TIMEOUT_S = 15.0
# A shared disk may show the login node an old status for about a minute.
_DISK_LAG_S = 90.0
_LONGEST_POLL_S = 30.0


class SlurmJob(RemoteJob):
    def ask_platform(self, last: JobStatus) -> JobStatus | Gone:
        beat_s = self.link.call("age_s", f"{self.run_dir}/{HEARTBEAT_FILE}")
        if beat_s is not None and beat_s < _HEARTBEAT_TIMEOUT_S:
            return last
        since = last.history[-1].at if last.history else last.created_at
        jobs = self._slurm_jobs(min(1 + (time.time() - since) / 10, _LONGEST_POLL_S))
        if active := [job for job in jobs if not job.has_ended]:
            return self._queued(last, active[0]) if active[0].is_queued else last
        # Two clusters may share one home folder.
        cluster = self.document()["cluster"]
        if not jobs and cluster != commands.cluster_name(self.link):
            return replace(last, detail=f"as last recorded: it runs on the cluster {cluster}")
        advice = f"Compute nodes must see {self.backend.root}. {FOLDER_VARIABLE} names another folder."
        if not jobs and last.started_at is None:
            unknown = "Slurm no longer lists it: it was cancelled in the queue, or its batch script could not run"
            return self.gone(last, unknown, f"`sacct` says which. {advice}")
        if not jobs:
            return self.gone(last, "its allocation ended before its supervisor could say why")
        job = jobs[-1]
        advice *= last.started_at is None
        if job.state == "COMPLETED":
            if job.end.isdigit() and time.time() - int(job.end) < _DISK_LAG_S:
                return last
            advice = f"Its result was not recorded. See whether {self.backend.root} is full. {advice}".strip()
        gone = self.gone(last, f"Slurm job {job.id} ended as {job.state}", advice, job.folder)
        if job.state == "CANCELLED" and isinstance(gone, Gone) and gone.ended_as != CANCELLED:
            return Gone("cancelled with scancel", gone.at, CANCELLED)
        return gone

    def hurry_cancel(self, at_once: bool) -> None:
        jobs = [job for job in self._slurm_jobs() if not job.has_ended]
        document = self._read_or_empty(JOB_FILE)
        # Until its setup ends, nothing would hear the request. A held allocation must stay for the next job.
        may_be_in_setup = document.get("setup") and not document.get("hold")
        is_in_setup = may_be_in_setup and self.link.call("age_s", f"{self.run_dir}/{HEARTBEAT_FILE}") is None
        if unstarted := [job.id for job in jobs if job.is_queued or is_in_setup]:
            commands.ask(self.link, "scancel", *unstarted)
        if len(unstarted) < len(jobs):
            super().hurry_cancel(at_once)

    def kill(self) -> None:
        # A hold is still marked as this job's for a moment after its end, and must stay for the next one.
        has_ended = self._read_or_empty(STATUS_FILE).get("ended_at") is not None
        jobs = commands.jobs_in(self.link, self.run_dir) if has_ended else self._slurm_jobs()
        if active := [job.id for job in jobs if not job.has_ended]:
            commands.ask(self.link, "scancel", "--quiet", *active)

    def reach_advice(self) -> str:
        return f"`tfrun status {self.name}` tells if it is queued. If it runs, a firewall may close its node's ports."

    def _slurm_jobs(self, fresh_s: float = 0.0) -> list[commands.SqueueJob]:
        """Return this run's Slurm jobs, with the hold's while this run has taken the hold."""
        folders = [self.run_dir]
        if terms := self._read_or_empty(JOB_FILE).get("hold"):
            hold_dir = self.backend.hold_dir_on(self.link, terms["key"])
            folders += [hold_dir] * (self.link.call("tail", f"{hold_dir}/{TAKEN_FILE}") == self.run_id)
        return commands.jobs_in(self.link, *folders, fresh_s=fresh_s)

    def _queued(self, last: JobStatus, job: commands.SqueueJob) -> JobStatus:
        words = wording.waiting(job)
        tasks = tuple(replace(task, state=PENDING) for task in last.tasks)
        cause = Failure(None, UNSCHEDULABLE, words, time.time(), last.restarts + 1)
        state = PENDING if last.started_at is None else RESTARTING
        return replace(last, state=state, tasks=tasks, cause=cause, detail=words, phase=QUEUED)
