"""The verb that ends holds."""

from __future__ import annotations

import click

from tfrun.cli.common import job_argument, output_option, print_result


@click.command()
@job_argument()
@output_option
def release(job: str | None, as_json: bool) -> None:
    """End what a job holds with --hold, or all of this project's holds.

    A job that is running goes on, and holds nothing afterwards.
    """
    from tfrun.backends import home, registry
    from tfrun.client import holding
    from tfrun.core.units import name_some

    project = registry.current_project()
    released = holding.release(lambda note: note.job == job if job else note.project == project)
    if job and not released and job not in home.job_names():
        raise home.no_such_job(job)
    text = f"Released what {name_some(released)} held." if released else f"{job or 'This project'} holds nothing."
    print_result(as_json, {"released": released}, text)
