"""The `tfrun` command: which verb is meant, and how errors reach the user."""

from __future__ import annotations

import itertools
import os
import signal
import sys

import click

import tfrun
from tfrun.cli import compare, dashboard, doctor, files, jobs, logs, operator, prune, run, sweeps, tensorboard
from tfrun.cli.common import INTERRUPTED, print_json, verbose_option
from tfrun.cli.run_flags import RunCommand
from tfrun.core.errors import BadInput, TfrunError

_OWN_FLAGS = ("-h", "--help", "--version")
# What other tools call our verbs.
_OTHER_NAMES = {
    name: verb
    for verb, names in {
        "status": "ls list ps jobs get show describe info top queue",
        "cancel": "stop kill abort terminate",
        "delete": "rm remove del destroy",
        "run": "submit start launch apply create",
        "rerun": "restart retry resubmit",
        "run --resume JOB": "resume continue",
        "logs": "log tail",
        "attach": "watch follow",
        "fetch": "download pull cp copy",
        "why": "explain diagnose",
        "prune": "clean cleanup gc purge",
        "check": "validate lint verify",
        "exec": "ssh shell",
        "dashboard": "ui web",
        "init": "new",
        "--help": "help",
        "--version": "version",
    }.items()
    for name in names.split()
}


class _Verbs(click.Group):
    """Takes anything that is not a verb for the arguments of `run`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *_OWN_FLAGS):
            if not ctx.resilient_parsing:
                self._refuse_misplaced_verb(args)
            args = ["run", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit with 1, which means that the job failed.
            return 128 + signal.SIGPIPE

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[click.shell_completion.CompletionItem]:
        from click.shell_completion import CompletionItem

        if incomplete.startswith("-"):
            return run.run.shell_complete(click.Context(run.run, ctx), incomplete)
        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def _refuse_misplaced_verb(self, args: list[str]) -> None:
        import difflib

        own, kind, words = run.run.split(args)
        if kind != "script" or _is_script(words[0]) or not words[0].replace("-", "").isalpha():
            return
        if words[0] in self.commands:
            raise BadInput(f"the verb comes first: tfrun {' '.join([words[0], *own, *words[1:]])}")
        known = {**{verb: verb for verb in self.commands}, **_OTHER_NAMES}
        if os.path.isfile(f"{words[0]}.py"):
            known = {words[0].lower(): f"{words[0]}.py"}
        close = difflib.get_close_matches(words[0].lower(), known, n=1, cutoff=0.7)
        hint = f"Did you mean {known[close[0]]}?" if close else "`tfrun --help` lists the verbs."
        raise BadInput(f"{words[0]} is neither a verb nor a script in this folder. {hint}")


@click.group(
    cls=_Verbs,
    invoke_without_command=True,
    subcommand_metavar="SCRIPT [ARGS]...\n       tfrun VERB [OPTIONS] [JOB]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(tfrun.__version__, prog_name="tfrun")
@click.pass_context
def cli(context: click.Context) -> None:
    """Run a distributed training job, keep it alive through faults, and say why when it dies.

    \b
    Examples:
      tfrun init                     write a script to start from
      tfrun -w 4 train.py --lr 0.1   train with four workers
      tfrun why                      say why the last job failed
      tfrun run --help               list the options of a job
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


for _verb in (
    run.run,
    *(jobs.status, logs.logs, jobs.why, jobs.wait, jobs.attach, jobs.fetch, jobs.cancel, jobs.delete),
    *(jobs.stacks, tensorboard.tensorboard, jobs.exec_command),
    *(run.rerun, sweeps.sweep, compare.compare, jobs.release, dashboard.dashboard, prune.prune, operator.operator),
    *(files.check, files.convert, files.init, doctor.doctor, files.schema, files.completion),
):
    cli.add_command(verbose_option(_verb))


def main() -> None:
    args = sys.argv[1:]
    try:
        code = cli.main(args, "tfrun", complete_var="_TFRUN_COMPLETE", standalone_mode=False)
    except click.UsageError as error:
        verb = error.ctx.command_path if error.ctx else "tfrun"
        problem = BadInput(f"{error.format_message()} See `{verb} --help`.")
        # After a flag that we do not know, there is no telling where the script's own arguments start.
        code = _fail(args if isinstance(error, click.NoSuchOption) else _own_words(args), problem)
    except TfrunError as error:
        code = _fail(_own_words(args), error)
    except click.Abort:
        code = INTERRUPTED
    except OSError as error:
        code = _fail(_own_words(args), _explain(error))
    sys.exit(code or 0)


def _is_script(path: str) -> bool:
    """Whether the word names a script. A folder called like a verb's alias, such as `jobs`, needs a __main__.py."""
    return os.path.exists(os.path.join(path, "__main__.py") if os.path.isdir(path) and path in _OTHER_NAMES else path)


def _explain(error: OSError) -> TfrunError:
    try:
        os.getcwd()
    except OSError:
        return BadInput("the current folder no longer exists. Change to one that does.")
    return TfrunError(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(args: list[str], error: TfrunError) -> int:
    from tfrun.views.console import RED, Console, plain

    console = Console()
    for problem in error.problems if isinstance(error, BadInput) else [str(error)]:
        console.write(console.err, f"{console.styled(console.err, 'error:', RED)} {plain(problem)}\n")
    if _asks_for_json(args):
        print_json({"error": {"message": str(error)}})
    return error.exit_code


def _own_words(args: list[str]) -> list[str]:
    """The arguments without those of the user's program."""
    verb = cli.commands.get(args[0]) if args else None
    if verb is None:
        return run.run.split(args)[0]
    return verb.split(args[1:])[0] if isinstance(verb, RunCommand) else args


def _asks_for_json(args: list[str]) -> bool:
    """Whether `-o json` is among the raw arguments, which may be ones that do not parse."""
    args = list(itertools.takewhile(lambda word: word != "--", args))
    pairs = {"=".join(pair) for pair in itertools.pairwise(args)}
    return bool({"-o=json", "--output=json", "-ojson"} & (pairs | set(args)))
