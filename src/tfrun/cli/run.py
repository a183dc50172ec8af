"""The verbs that start a job."""

from __future__ import annotations

import os
from typing import Any

import click

from tfrun.cli.common import F, find_job, job_argument, output_option
from tfrun.cli.run_flags import JobCommand, RunCommand
from tfrun.core.errors import BadInput


def starting_options(command: F) -> F:
    flags = (
        click.option("-d", "--detach", is_flag=True, help="Print the job's name and return."),
        click.option("--dry-run", is_flag=True, help="Print what would be sent, secrets masked, and start nothing."),
        click.option("--cancel-on-exit", is_flag=True, help="Cancel the job if this command is ended."),
    )
    for flag in reversed(flags):
        command = flag(command)
    return output_option(command)


@click.command(cls=RunCommand, options_metavar="[OPTIONS]")
@starting_options
@click.option("--watch", is_flag=True, help="Run again at each save. It implies --hold 10m.")
@click.argument("words", nargs=-1, type=click.Path(), metavar="SCRIPT [ARGS]...", expose_value=False)
@click.pass_context
def run(context: click.Context, /, watch: bool, **how: Any) -> int:
    """Run a job and follow it. The word `run` can be left out.

    \b
    Examples:
      tfrun -w 4 train.py --lr 0.1          all after the script is the script's
      tfrun --chief --ps 2 -w 8 train.py    parameter servers
      tfrun -m trainer.task --lr 0.1        a module
      tfrun -- bash train.sh                any command
      tfrun -f job.yaml                     a job file or a TFJob

    A switch that a file turns on is turned off by its --no- form, such as --no-chief.
    """
    from tfrun.cli.watching import interrupt_on_termination, launch
    from tfrun.config.plan import make_plan, read_settings

    if watch:
        from tfrun.cli.rerunning_on_save import run_on_each_save

        if how["detach"] or how["dry_run"]:
            raise BadInput("--watch stays with each job, so it cannot go with --detach or --dry-run. Use one of them.")
        if how["cancel_on_exit"]:
            interrupt_on_termination()
        return run_on_each_save(lambda: read_settings(context.meta["pairs"], as_flags=True), how["as_json"])
    plan = make_plan(read_settings(context.meta["pairs"], as_flags=True), os.getcwd())
    ours = {spelling for parameter in context.command.params for spelling in parameter.opts if spelling[0] == "-"}
    given = (word.partition("=")[0] for word in context.meta["after_script"])
    if flag := next((each for each in given if each in ours and each not in plan.own_flags), None):
        plan.warnings.append(
            f"{flag} comes after the script, so the script gets it. If it is for tfrun, put it before."
        )
    return launch(plan, **how)


class RerunCommand(JobCommand):
    """Sets apart what follows `--`, in `context.meta["args"]`. It is None if there is no `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["args"] = args[end + 1 :] if end < len(args) else None
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS...]"]


@click.command(cls=RerunCommand)
@click.option("--current-code", is_flag=True, help="Run the code as it is now, not as it was then.")
@click.option("--no-resume", is_flag=True, help="Start from nothing, though the job was given --resume.")
@starting_options
@job_argument(required=True)
@click.pass_context
def rerun(context: click.Context, /, job: str, current_code: bool, no_resume: bool, **how: Any) -> int:
    """Run a job's code and settings again, as a new job.

    \b
    Examples:
      tfrun rerun train-k3x9 -w 8
      tfrun rerun train-k3x9 -- --lr 0.01    these arguments in place of the script's
      tfrun rerun train-k3x9 --current-code --resume train-k3x9
    """
    from tfrun.cli.watching import launch
    from tfrun.client.rerunning import plan_again

    with plan_again(find_job(job), context.meta["pairs"], current_code, context.meta["args"], no_resume) as plan:
        return launch(plan, **how)
