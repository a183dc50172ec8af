"""`tfrun logs`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from tfrun.cli.common import INTERRUPTED, find_job, job_argument, output_option, where_options

if TYPE_CHECKING:
    from tfrun.core.log import Entry


@click.command()
@job_argument()
@click.argument("task", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--attempt", type=int, metavar="N", help="Only this attempt. Default: all.")
@click.option("--grep", metavar="REGEX", help="Only lines that match. Start it with (?i) to ignore case.")
@click.option(
    "--since", metavar="WHEN", help="Only lines of the last 90s, 15m or 2h, or from a time: 2025-03-01T14:30."
)
@click.option("--tail", type=int, metavar="N", help="Only the last N of the lines chosen.")
@where_options
@output_option
def logs(
    job: str | None,
    task: str | None,
    follow: bool,
    attempt: int | None,
    grep: str | None,
    since: str | None,
    tail: int | None,
    as_json: bool,
) -> int:
    """Print a job's output, or that of one TASK or role."""
    from tfrun.cli.watching import say_still_running
    from tfrun.views.console import Console
    from tfrun.views.live import LogView
    from tfrun.views.log_filter import LogFilter, filtered_entries

    wanted = LogFilter.read(grep, since, tail)
    handle, console = find_job(job), Console()

    def read(following: bool) -> Iterable[Entry]:
        # Only one who follows may name an attempt that is yet to come.
        is_to_come = follow and not following and (attempt or 0) > handle.status().restarts + 1
        return () if is_to_come else handle.entries(task, follow=following, attempt=attempt, progress=True)

    # Bars on stderr would be drawn across the lines of a pager or a filter.
    console.can_redraw &= console.out.isatty() and not as_json
    view = LogView(console, as_json, names_attempts=attempt is None)
    try:
        with contextlib.closing(view):
            for entry in filtered_entries(read, wanted, follow):
                view.show(entry)
    except KeyboardInterrupt:
        if not handle.status().ended:
            say_still_running(console, handle.name)
        return INTERRUPTED
    return 0
