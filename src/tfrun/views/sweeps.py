"""A sweep in words."""

from __future__ import annotations

from collections import Counter

from tfrun.core.ledger import FAILED, SUCCEEDED
from tfrun.core.progress import format_value
from tfrun.core.status import JobStatus
from tfrun.core.sweep import Sweep
from tfrun.core.units import format_duration
from tfrun.views.tables import pairs, table


def sweep_report(sweep: Sweep) -> str:
    keys = list(dict.fromkeys(key for trial in sweep.trials for key in trial.params or ()))
    rows = [["TRIAL", "STATE", *keys, sweep.metric, "DETAIL"]]
    for trial in sweep.ranked:
        is_known = trial.progress and sweep.metric in trial.progress.metrics
        values = [(trial.params or {}).get(key, "-") for key in keys]
        value = format_value(sweep.value_of(trial)) if is_known else "-"
        rows.append([trial.name, trial.state, *values, value, _detail(trial)])
    return f"Sweep {sweep.name}: {counts(sweep)}.\n\n{table(rows)}\n\n{_next_step(sweep)}".strip()


def counts(sweep: Sweep) -> str:
    return ", ".join(
        f"{count} {state.lower()}" for state, count in Counter(each.state for each in sweep.ranked).items()
    )


def trial_line(trial: JobStatus) -> str:
    said = _detail(trial) if trial.cause or not trial.progress else str(trial.progress)
    return f"{trial.name} ({pairs(trial.params or {})}): {trial.state}" + f", {said}" * bool(said)


def _detail(trial: JobStatus) -> str:
    """A trial's wait for the earlier ones says nothing of its values."""
    return f"took {format_duration(trial.duration_s - trial.queued_s)}" if trial.state == SUCCEEDED else trial.detail


def _next_step(sweep: Sweep) -> str:
    if best := sweep.best:
        so_far = "" if sweep.ended else " so far"
        return f"Best{so_far}, by {sweep.criterion}: {best.name}\nIts outputs:  tfrun fetch {sweep.name}"
    known = sorted({name for trial in sweep.trials if trial.progress for name in trial.progress.metrics})
    if sweep.ended and sweep.metric not in known and sweep.state == "Succeeded":
        fix = f"Choose among {', '.join(known)} with --best." if known else "Have the script call tfrun.report."
        return f"No trial reported {sweep.metric}, so none is best. {fix}"
    lines = []
    if sweep.state == SUCCEEDED:
        lines.append(f"No trial that succeeded ended with a finite {sweep.metric}, so none is best.")
    if failed := [trial.name for trial in sweep.ranked if trial.state == FAILED]:
        lines.append(f"Why one failed:  tfrun why {failed[-1]}")
    return "\n".join(lines)
