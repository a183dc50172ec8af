"""The verbs that look at a job, or act on one."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any

import click

from tfrun.cli.common import (
    INTERRUPTED,
    TIMED_OUT,
    find_job,
    find_job_or_sweep,
    job_argument,
    job_arguments,
    named_place,
    output_option,
    print_json,
    print_result,
    where_options,
)
from tfrun.core.errors import BadInput, NoSuchJob

if TYPE_CHECKING:
    from tfrun.client.handle import Handle
    from tfrun.client.sweeping import Trials


@click.command()
@job_argument()
@click.option("--state", "states", multiple=True, metavar="STATE", help="List only jobs in this state. Repeatable.")
@click.option("--label", "labels", multiple=True, metavar="K[=V]", help="List only jobs with this label. Repeatable.")
@click.option("--project", type=click.Path(), metavar="PATH", help="List only the jobs of this project, such as `.`.")
@where_options
@output_option
def status(
    job: str | None, states: tuple[str, ...], labels: tuple[str, ...], project: str | None, as_json: bool
) -> None:
    """List the jobs, or show one with its tasks, or a sweep with its trials."""
    from tfrun.client.handle import Handle
    from tfrun.views import tables

    if job is None:
        return _list(states, labels, project, as_json)
    if states or labels or project:
        raise BadInput("--state, --label and --project choose among all jobs. Leave them out, or the job's name.")
    found = find_job_or_sweep(job)
    if isinstance(found, Handle):
        one = found.status()
        return print_result(as_json, one.to_dict(), "" if as_json else tables.job_details(one))
    from tfrun.views.sweeps import sweep_report

    sweep = found.status()
    return print_result(as_json, sweep.to_dict(), "" if as_json else sweep_report(sweep))


def _list(states: tuple[str, ...], labels: tuple[str, ...], project: str | None, as_json: bool) -> None:
    from tfrun.backends.registry import all_jobs, all_listed
    from tfrun.client import holding, selecting
    from tfrun.views import tables
    from tfrun.views.console import Console

    is_chosen, warn = selecting.selector(states, labels, project), Console().warn
    held = {note.job: (note, left_s) for note, left_s in holding.current(warn)}
    if as_json:
        holds = {name: {"hold": {"gpus": note.gpus, "left_s": left_s}} for name, (note, left_s) in held.items()}
        whole = filter(is_chosen, all_jobs(named_place(), warn))
        print_json([{**each.to_dict(), **holds.get(each.name, {})} for each in whole])
    elif not (jobs := list(filter(is_chosen, all_listed(named_place(), warn)))) and (states or labels or project):
        print_result(False, None, "No job matches.")
    else:
        print_result(False, None, tables.job_list(jobs) + tables.hold_list(held.values()))


@click.command()
@job_arguments("[JOB]...")
@click.option("--timeout", metavar="DURATION", help="Stop waiting after this long, and exit with 124.")
@where_options
@output_option
def wait(names: tuple[str, ...], timeout: str | None, as_json: bool) -> int:
    """Wait for jobs or sweeps to end, and exit as `run` would for the first that did not succeed."""
    import time

    from tfrun.cli import sweeps
    from tfrun.cli.watching import watch
    from tfrun.client.handle import Handle
    from tfrun.config import values

    try:
        limit_s = None if timeout is None else values.DURATION_OR_NEVER.read(timeout, "")
    except values.BadValue as error:
        raise BadInput(f"--timeout: {error}") from error
    targets, began, codes = [find_job_or_sweep(name) for name in names or [None]], time.monotonic(), []
    is_one = len(targets) == 1
    for each in () if is_one else targets:
        if isinstance(each, Handle):
            each.keep_verdict()
    # Several jobs make one JSON list, which is printed last.
    with contextlib.redirect_stdout(sys.stderr if as_json and not is_one else sys.stdout):
        for each in targets:
            left_s = None if limit_s is None else max(began + limit_s - time.monotonic(), 0)
            if isinstance(each, Handle):
                codes.append(watch(each, as_json and is_one, quietly=True, timeout_s=left_s))
            else:
                codes.append(sweeps.follow(each, as_json and is_one, timeout_s=left_s))
            # A job that was cancelled or deleted gives the same code as Ctrl-C.
            with contextlib.suppress(NoSuchJob):
                if codes[-1] == INTERRUPTED and not each.status().ended:
                    break
    if as_json and not is_one:
        print_json([_last_status(each) for each in targets])
    return TIMED_OUT if TIMED_OUT in codes else next(filter(None, codes), 0)


def _last_status(target: Handle | Trials) -> dict[str, Any]:
    try:
        return target.status().to_dict()
    except NoSuchJob as error:
        return {"name": target.name, "error": {"message": str(error)}}


@click.command()
@job_argument()
@where_options
@output_option
def attach(job: str | None, as_json: bool) -> int:
    """Follow a job or a sweep to its end, and exit as `run` would."""
    from tfrun.cli import sweeps
    from tfrun.cli.watching import watch
    from tfrun.client.handle import Handle

    found = find_job_or_sweep(job)
    if isinstance(found, Handle):
        return watch(found, as_json, opening=f"Following {found.name}. Ctrl-C stops only the watching.")
    return sweeps.follow(found, as_json)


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


@click.command()
@job_argument()
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path())
@click.option("--force", is_flag=True, help="Overwrite files that differ.")
@where_options
@output_option
def fetch(job: str | None, directory: str | None, force: bool, as_json: bool) -> None:
    """Copy the outputs of a job, or of a sweep's best trial, into DIR, by default ./JOB."""
    import os

    from tfrun.client import fetching
    from tfrun.client.handle import Handle
    from tfrun.config.text_files import shown

    handle = found = find_job_or_sweep(job)
    chosen_by = ""
    if not isinstance(handle, Handle):
        sweep = handle.status()
        if sweep.best is None:
            raise BadInput(
                f"{found.name} has no best trial. `tfrun status {found.name}` lists them: fetch one by its name."
            )
        handle, chosen_by = find_job(sweep.best.name), f", the best by {sweep.criterion},"
    folder = os.path.abspath(found.name if directory is None else directory)
    text = f"Copied the outputs of {handle.name}{chosen_by} to {shown(folder)}."
    if not fetching.fetch(opened := handle.open(), folder, force):
        text = f"{handle.name} has no outputs. They are what its script writes in the folder $TFRUN_OUTPUT_DIR."
    if unsaved := opened.unsaved_outputs():
        text += "\nThese were never saved, and may hold newer outputs. Copy them with scp:\n  " + "\n  ".join(unsaved)
    print_result(as_json, {"name": handle.name, "directory": folder}, text)


@click.command()
@job_arguments("JOB...")
@click.option("--now", is_flag=True, help="Kill their tasks with no grace period.")
@where_options
@output_option
def cancel(names: tuple[str, ...], now: bool, as_json: bool) -> None:
    """Stop jobs or sweeps, and keep their logs and outputs."""
    from tfrun.client.handle import Handle, may_have_outputs
    from tfrun.views.report import resume_command
    from tfrun.views.sweeps import counts

    targets, results = [find_job_or_sweep(name) for name in dict.fromkeys(names)], []
    had_ended = {each.name: each.status().ended for each in targets}
    # All are told before any is waited for, so that their grace periods overlap.
    for each in targets[1:]:
        if isinstance(each, Handle):
            each.cancel(wait=False, at_once=now)
    for each in targets:
        if not isinstance(each, Handle):
            sweep = each.cancel(now)
            results.append((sweep.to_dict(), f"{each.name} has ended: {counts(sweep)}."))
            continue
        found = each.cancel(at_once=now)
        text = f"{each.name} had already ended: {found.state}."
        if found.state == "Cancelled" and not had_ended[each.name]:
            go_on = f"\nTo go on from its outputs:  {resume_command(each.name)}"
            text = f"Cancelled {each.name}." + go_on * may_have_outputs(found)
        results.append((found.to_dict(), text))
    _print_each(results, as_json, is_one=len(names) == 1)


@click.command()
@job_arguments("JOB...")
@click.option("--outputs", is_flag=True, help="Also remove each job's folder in a --store.")
@click.option("--forget", is_flag=True, help="For a cluster that is gone: only drop this machine's note of each job.")
@where_options
@output_option
def delete(names: tuple[str, ...], outputs: bool, forget: bool, as_json: bool) -> None:
    """Stop jobs or sweeps, and remove their records, logs and outputs.

    A job's folder in a --store is left, unless --outputs is given.
    """
    if forget and outputs:
        raise BadInput("--forget removes nothing from a cluster or a store. Leave out either it or --outputs.")
    results = [_forget(name) if forget else _delete(name, outputs) for name in dict.fromkeys(names)]
    _print_each(results, as_json, is_one=len(names) == 1)


def _forget(name: str) -> tuple[dict[str, Any], str]:
    from tfrun.backends import home
    from tfrun.client import known_sweeps

    names = [name] if home.readable_document(name) else known_sweeps.possible_trials(name)
    notes = [note for note in home.cluster_documents() if note["name"] in names]
    lines = []
    for note in notes:
        home.forget(note["name"], note["where"])
        kept = " The outputs that were copied here are now a local job." * home.holds_local_job(note["name"])
        lines.append(f"Forgot {note['name']}. If its cluster comes back, the job is still there.{kept}")
    text = "\n".join(lines) or f"Nothing to forget: this machine has no note of a cluster's job named {name}."
    return {"name": name, "deleted": False, "store_left": None, "forgotten": [note["name"] for note in notes]}, text


def _delete(name: str, outputs: bool) -> tuple[dict[str, Any], str]:
    from tfrun.client import deleting
    from tfrun.client.handle import Handle
    from tfrun.config.text_files import shown

    try:
        found = find_job_or_sweep(name)
        if not isinstance(found, Handle):
            # The last first, or each would get its turn.
            trials = [_delete(trial.name, outputs) for trial in reversed(found.handles)]
            whole = {"name": name, "deleted": True, "store_left": None, "trials": [data for data, _ in trials]}
            return whole, "\n".join(text for _, text in trials)
        deleted = deleting.delete(found.open(), outputs)
    except NoSuchJob as error:
        return {"name": name, "deleted": False, "store_left": None}, f"Nothing to delete: {error}"
    text, left = f"Deleted {name}.", deleted.store_left
    if left and deleted.is_foreign:
        text += f" {shown(left)} was left, because it does not carry this job's mark."
    elif left:
        text += f" Its folder in the store was left: {left}"
    return {"name": name, "deleted": True, "store_left": left}, text


def _print_each(results: list[tuple[dict[str, Any], str]], as_json: bool, is_one: bool) -> None:
    print_result(
        as_json, results[0][0] if is_one else [data for data, _ in results], "\n".join(text for _, text in results)
    )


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
    stream = sys.stderr.buffer if as_json else sys.stdout.buffer

    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    code = find_job(job).exec(task, list(command), write)
    if as_json:
        print_json({"name": job, "task": task, "exit_code": code})
    return code
