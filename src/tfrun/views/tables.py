"""The tables of `tfrun status`."""

from __future__ import annotations

import time

from tfrun.core.ledger import RUNNING
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration

_AGE_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def job_list(jobs: list[JobStatus]) -> str:
    if not jobs:
        return "No jobs yet. Start one:  tfrun train.py"
    rows = [["JOB", "BACKEND", "STATE", "RUNNING", "AGE", "DETAIL"]]
    for job in jobs:
        running = sum(task.state == RUNNING for task in job.tasks)
        rows.append([job.name, job.backend, job.state, f"{running}/{len(job.tasks)}", _age(job), job.detail])
    return f"{table(rows)}\nMore on one job:  tfrun status {jobs[0].name}"


def job_details(job: JobStatus) -> str:
    facts = [
        ["Job:", f"{job.name} ({job.backend})"],
        ["State:", f"{job.state}: {job.detail}" if job.detail else job.state],
        ["Time:", format_duration(job.duration_s)],
        ["Restarts:", str(job.restarts)],
        ["Outputs:", job.outputs or "-"],
    ]
    rows = [["TASK", "STATE", "ATTEMPT", "ADDRESS", "PID", "EXIT"]]
    for task in job.tasks:
        address = f"{task.host}:{task.port}" if task.port else task.host
        cells = (task.name, task.state, task.attempt, address, task.pid, task.exit_code)
        rows.append(["-" if cell is None else str(cell) for cell in cells])
    step = f"Why:  tfrun why {job.name}" if job.cause or job.restarts else f"Logs:  tfrun logs {job.name}"
    return f"{table(facts)}\n\n{table(rows)}\n\n{step}"


def _age(job: JobStatus) -> str:
    if not job.created_at:
        return "-"
    seconds = time.time() - job.created_at
    return next((f"{int(seconds // size)}{unit}" for size, unit in _AGE_UNITS if seconds >= size), "0s")
