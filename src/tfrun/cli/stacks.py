"""`tfrun stacks`."""

from __future__ import annotations

import click

from tfrun.cli.common import find_job, job_argument, output_option, print_result, where_options


@click.command()
@job_argument()
@click.option("--all", "everything", is_flag=True, help="Show libraries' frames and every thread.")
@click.option("--saved", is_flag=True, help="Show those saved at the last hang or long silence.")
@where_options
@output_option
def stacks(job: str | None, everything: bool, saved: bool, as_json: bool) -> None:
    """Show where every task is now, the odd one first."""
    from tfrun.views.stacks import stacks_report

    handle = find_job(job)
    found = handle.stacks(saved=saved)
    text = "" if as_json else stacks_report(handle.name, found, everything)
    print_result(as_json, {"name": handle.name, **found.to_dict()}, text)
