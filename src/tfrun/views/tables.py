"""The tables of `tfrun status`."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tfrun.core.status import JobStatus, Listed, TaskStatus
from tfrun.core.units import format_bytes, format_duration, name_some
from tfrun.views.timeline import time_spent

if TYPE_CHECKING:
    from tfrun.backends.holds import Note

_USE_HEADERS = ("CPU", "MEMORY", "GPU")
_AGE_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def pairs(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def job_list(jobs: list[Listed]) -> str:
    if not jobs:
        return "No jobs yet. Start one:  tfrun train.py"
    rows = [["JOB", "BACKEND", "STATE", "RUNNING", "AGE", "DETAIL"]]
    now = time.time()
    rows += [
        [job.name, job.backend, job.state, f"{job.running}/{job.tasks}", _age(job, now), job.detail] for job in jobs
    ]
    return f"{table(rows)}\nMore on one job:  tfrun status {jobs[0].name}"


def hold_list(holds: Iterable[tuple[Note, float]]) -> str:
    rows = [[note.job, note.backend, note.shape, str(note.gpus), format_duration(left_s)] for note, left_s in holds]
    headers = ["HELD BY", "BACKEND", "TASKS", "GPUS", "LEFT"]
    return f"\n\n{table([headers, *rows])}\nTo end them now:  tfrun release" if rows else ""


def job_details(job: JobStatus) -> str:
    spent = time_spent(job)
    facts = [
        ["Job:", f"{job.name} ({job.backend})"],
        ["State:", f"{job.state}: {job.detail}" if job.detail else job.state],
        *([["Command:", shlex.join(job.command)]] if job.command else []),
        *([["Sweep:", f"{job.sweep}, with {pairs(job.params or {})}"]] if job.sweep else []),
        *([["Labels:", pairs(job.labels)]] if job.labels else []),
        *([["Resumed from:", job.resumed_from]] if job.resumed_from else []),
        ["Time:", format_duration(job.duration_s) + (spent and f" ({spent})")],
        *([["Progress:", job.progress.in_words()]] if job.progress else []),
        ["Restarts:", str(job.restarts)],
        ["Outputs:", job.outputs or "-"],
    ]
    uses = [_task_use(task) for task in job.tasks]
    measured = [column for column in range(len(_USE_HEADERS)) if any(use[column] != "-" for use in uses)]
    rows = [["TASK", "STATE", "ATTEMPT", "ADDRESS", "PID", "EXIT", *(_USE_HEADERS[column] for column in measured)]]
    for task, use in zip(job.tasks, uses, strict=True):
        address = f"{task.host}:{task.port}" if task.port else task.host
        cells = (task.name, task.state, task.attempt, address, task.pid, task.exit_code)
        rows.append(["-" if cell is None else str(cell) for cell in cells] + [use[column] for column in measured])
    step = f"Why:  tfrun why {job.name}" if job.cause or job.restarts else f"Logs:  tfrun logs {job.name}"
    return "\n\n".join(filter(None, [table(facts), table(rows), "\n".join(remarks(job)), step]))


def remarks(job: JobStatus) -> list[str]:
    """The warnings that are kept with a job, and what becomes of its outputs."""
    lines = [*(f"warning: {warning}" for warning in job.warnings), *job.notices]
    if job.unsaved_tasks:
        tasks = name_some(list(job.unsaved_tasks))
        lines.append(f"warning: the last outputs of {tasks} are not in the store: {job.save_error}")
    if job.held_bytes:
        lines.append(f"Its supervisor's pod holds {format_bytes(job.held_bytes)} of outputs until they are fetched.")
    return lines


def _task_use(task: TaskStatus) -> tuple[str, str, str]:
    """CPU, memory and GPU in words, or "-" where nothing was measured."""
    cpu = "" if task.cpu_cores is None else f"{task.cpu_cores:.2f} cores"
    peak = f"peak {format_bytes(task.peak_memory_bytes)}" if task.peak_memory_bytes else ""
    memory = peak if task.memory_bytes is None else format_bytes(task.memory_bytes)
    gpu = [
        *([] if task.gpu_percent is None else [f"{task.gpu_percent:.0f}%"]),
        *([] if task.gpu_memory_bytes is None else [format_bytes(task.gpu_memory_bytes)]),
    ]
    return cpu or "-", memory or "-", ", ".join(gpu) or "-"


def _age(job: Listed, now: float) -> str:
    if not job.created_at:
        return "-"
    for size, unit in _AGE_UNITS:
        if now - job.created_at >= size:
            return f"{int((now - job.created_at) // size)}{unit}"
    return "0s"
