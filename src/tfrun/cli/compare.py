"""The verb that compares jobs."""

from __future__ import annotations

import click

from tfrun.cli.common import find_job, job_arguments, output_option, print_result, where_options
from tfrun.core.errors import BadInput

_DIFF_LINES_SHOWN = 80


@click.command()
@job_arguments("JOB JOB...")
@where_options
@output_option
def compare(names: tuple[str, ...], as_json: bool) -> None:
    """Show what differs between jobs, beside their metrics."""
    from tfrun.client import comparing
    from tfrun.core.progress import format_value
    from tfrun.core.units import format_duration
    from tfrun.views.console import Console
    from tfrun.views.tables import table

    if len(names) < 2:
        raise BadInput(f"there is nothing to compare {names[0]} with. Name another job.")
    found = comparing.compare([find_job(name) for name in names])
    Console().warn(*found.warnings)
    jobs, latest = found.jobs, [job.progress.metrics if job.progress else {} for job in found.jobs]
    metrics = {name: [each.get(name) for each in latest] for each in latest for name in each}
    rows = [["", *names], ["state", *(job.state for job in jobs)]]
    # A wait in a queue, as for a sweep's earlier trials, says nothing of what the job ran.
    rows += [["time", *(format_duration(job.duration_s - job.queued_s) for job in jobs)]]
    rows += [["step", *(str(job.progress.step) if job.progress else "-" for job in jobs)]] * any(latest)
    rows += [[name, *(format_value(each[name]) if name in each else "-" for each in latest)] for name in metrics]
    for title, differences in (("Settings", found.settings), ("Code", found.code)):
        rows += [[""] * len(rows[0]), [f"{title}:" if differences else f"{title}: equal", *[""] * len(names)]]
        rows += [[name, *(value or "-" for value in values)] for name, values in differences.items()]
    diff = found.diff.splitlines()
    more = [f"... -o json has all {len(diff)} lines."] * (len(diff) > _DIFF_LINES_SHOWN)
    text = "\n".join([table(rows), "", *diff[:_DIFF_LINES_SHOWN], *more]).rstrip()
    data = {"jobs": [job.to_dict() for job in jobs], "metrics": metrics, "settings": found.settings}
    print_result(as_json, {**data, "code": found.code, "diff": found.diff}, "" if as_json else text)
