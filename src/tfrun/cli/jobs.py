"""The verbs that look at a job, or act on one."""

from __future__ import annotations

import click

from tfrun.cli.common import (
    find_job,
    job_argument,
    named_place,
    output_option,
    print_json,
    print_result,
    where_options,
)


@click.command()
@job_argument()
@where_options
@output_option
def status(job: str | None, as_json: bool) -> None:
    """List the jobs, or show one with its tasks."""
    from tfrun.backends.registry import all_jobs
    from tfrun.client import holding
    from tfrun.core.units import format_duration
    from tfrun.views import tables
    from tfrun.views.console import Console

    if job is None:
        jobs = all_jobs(named_place(), Console().warn)
        held = {each.job: each for each in holding.current(Console().warn)}
        if as_json:
            holds = {name: {"gpus": each.gpus, "left_s": each.left_s} for name, each in held.items()}
            print_json([{**each.to_dict(), "hold": holds.get(each.name)} for each in jobs])
        else:
            rows = [
                [each.job, each.backend, each.shape, str(each.gpus), format_duration(each.left_s)]
                for each in held.values()
            ]
            print_result(False, None, tables.job_list(jobs) + tables.hold_list(rows))
    else:
        found = find_job(job).status()
        print_result(as_json, found.to_dict(), "" if as_json else tables.job_details(found))


@click.command()
@job_argument()
@where_options
@output_option
def wait(job: str | None, as_json: bool) -> int:
    """Wait for a job to end, and exit as `run` would."""
    from tfrun.cli.watching import watch

    return watch(find_job(job), as_json, quietly=True)


@click.command()
@job_argument()
@where_options
@output_option
def attach(job: str | None, as_json: bool) -> int:
    """Follow a job to its end, and exit as `run` would."""
    from tfrun.cli.watching import watch

    handle = find_job(job)
    return watch(handle, as_json, opening=f"Following {handle.name}. Ctrl-C stops only the watching.")


@click.command()
@job_argument()
@where_options
@output_option
def why(job: str | None, as_json: bool) -> None:
    """Say why a job failed, waits or restarted."""
    from tfrun.cli.watching import as_shown
    from tfrun.views import report

    found = find_job(job).status()
    print_result(as_json, found.to_dict(), "" if as_json else report.why(as_shown(found)))


@click.command()
@job_argument()
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path())
@click.option("--force", is_flag=True, help="Overwrite files that differ.")
@where_options
@output_option
def fetch(job: str | None, directory: str | None, force: bool, as_json: bool) -> None:
    """Copy a job's outputs into DIR, by default ./JOB."""
    import os

    from tfrun.client import fetching
    from tfrun.config.text_files import shown

    handle = find_job(job)
    folder = os.path.abspath(handle.name if directory is None else directory)
    text = f"Copied the outputs of {handle.name} to {shown(folder)}."
    if not fetching.fetch(handle.open(), folder, force):
        text = f"{handle.name} has no outputs. They are what its script writes in the folder $TFRUN_OUTPUT_DIR."
    print_result(as_json, {"name": handle.name, "directory": folder}, text)


@click.command()
@job_argument(required=True)
@click.option("--now", is_flag=True, help="Kill its tasks with no grace period.")
@where_options
@output_option
def cancel(job: str, now: bool, as_json: bool) -> None:
    """Stop a job, and keep its logs and outputs."""
    from tfrun.client.handle import may_have_outputs
    from tfrun.views.report import resume_command

    handle = find_job(job)
    had_ended = handle.status().ended
    found = handle.cancel(at_once=now)
    text = f"{job} had already ended: {found.state}."
    if found.state == "Cancelled" and not had_ended:
        text = f"Cancelled {job}." + (f"\nTo go on from its outputs:  {resume_command(job)}" * may_have_outputs(found))
    print_result(as_json, found.to_dict(), text)


@click.command()
@job_argument(required=True)
@click.option("--outputs", is_flag=True, help="Also remove the job's folder in a --store.")
@where_options
@output_option
def delete(job: str, outputs: bool, as_json: bool) -> None:
    """Stop a job, and remove its record, logs and outputs.

    Its folder in a --store is left, unless --outputs is given.
    """
    from tfrun.client import deleting
    from tfrun.config.text_files import shown
    from tfrun.core.errors import NoSuchJob

    try:
        deleted = deleting.delete(find_job(job).open(), outputs)
    except NoSuchJob as error:
        print_result(as_json, {"name": job, "deleted": False, "store_left": None}, f"Nothing to delete: {error}")
        return
    text, left = f"Deleted {job}.", deleted.store_left
    if left and deleted.is_foreign:
        text += f" {shown(left)} was left, because it does not carry this job's mark."
    elif left:
        text += f" Its folder in the store was left: {left}"
    print_result(as_json, {"name": job, "deleted": True, "store_left": left}, text)


@click.command(name="exec")
@job_argument(required=True)
@click.argument("task")
@click.argument("command", metavar="-- COMMAND [ARGS]...", nargs=-1, required=True)
@where_options
@output_option
def exec_command(job: str, task: str, command: tuple[str, ...], as_json: bool) -> int:
    """Run a command beside a live task, and exit with its code.

    It gets the task's folder and variables.
    """
    import sys

    stream = sys.stderr.buffer if as_json else sys.stdout.buffer

    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    code = find_job(job).exec(task, list(command), write)
    if as_json:
        print_json({"name": job, "task": task, "exit_code": code})
    return code
