"""What the verbs share: `-o json`, naming a job, and exit codes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tfrun.runtime import debug

if TYPE_CHECKING:
    from tfrun.client.handle import Handle
    from tfrun.client.sweeping import Trials

F = TypeVar("F", bound=Callable[..., Any])

# The second is what `timeout` exits with.
INTERRUPTED, TIMED_OUT = 130, 124
_EXIT_CODES = {"Succeeded": 0, "Cancelled": INTERRUPTED}


def output_option(command: F) -> F:
    return click.option(
        "-o",
        "--output",
        "as_json",
        type=click.Choice(["text", "json"]),
        callback=lambda _context, _parameter, value: value == "json",
        help="With json, stdout holds JSON and nothing else.",
    )(command)


def verbose_option(command: F) -> F:
    def turn_on(_context: click.Context, _parameter: click.Parameter, is_given: bool) -> None:
        if is_given:
            os.environ[debug.VARIABLE] = "1"

    text = "Print tfrun's own debug log on stderr."
    return click.option("--verbose", is_flag=True, expose_value=False, callback=turn_on, help=text)(command)


def job_argument(required: bool = False) -> Callable[[F], F]:
    return click.argument("job", required=required, shell_complete=complete_job)


def job_arguments(metavar: str) -> Callable[[F], F]:
    """Any number of names. One is required, unless `metavar` is in brackets."""
    is_required = not metavar.startswith("[")
    return click.argument("names", metavar=metavar, nargs=-1, required=is_required, shell_complete=complete_job)


def where_options(command: F) -> F:
    """The flags that say where to look for jobs that this machine did not submit. `named_place` returns them."""

    def note(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        context.meta.setdefault("where", {})[parameter.name] = value

    for *spellings, text in (
        ("--hosts", "Look on the first of these SSH hosts."),
        ("--login", "Look on Slurm, through this login node."),
        ("--context", "Look in this kubeconfig context."),
        ("-n", "--namespace", "Look in this Kubernetes namespace."),
        ("-b", "--backend", "Look only on this backend: local, kubernetes, yarn, slurm or ssh."),
    ):
        command = click.option(*spellings, metavar="NAME", expose_value=False, callback=note, help=text)(command)
    return command


def named_place() -> dict[str, str | None]:
    return dict(click.get_current_context().meta.get("where", {}))


def complete_job(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from tfrun.backends.home import job_names

    return [name for name in job_names() if name.startswith(typed)]


def find_job(name: str | None) -> Handle:
    """The named job, or else the project's latest."""
    from tfrun.core.errors import NoSuchJob

    try:
        return _open_job(name)
    except NoSuchJob as error:
        from tfrun.client import known_sweeps

        if name:
            raise NoSuchJob(known_sweeps.explained(error, name)) from error
        raise


def find_job_or_sweep(name: str | None) -> Handle | Trials:
    from tfrun.core.errors import NoSuchJob

    try:
        return _open_job(name)
    except NoSuchJob:
        from tfrun.client import sweeping

        if found := name and sweeping.find(name, named_place()):
            return found
        raise


def _open_job(name: str | None) -> Handle:
    from tfrun.backends import registry
    from tfrun.client.handle import Handle

    name = registry.latest_job() if name is None else name
    return Handle(name, registry.backend_of(name, named_place()))


def print_result(as_json: bool, data: Any, text: str) -> None:
    """Print what a verb was asked for. With JSON, the words go to stderr."""
    from tfrun.views.console import Console, plain

    console = Console(stdout_reserved=as_json)
    if text:
        console.write(console.out, plain(text) + "\n")
    if as_json:
        print_json(data)


def print_json(data: Any) -> None:
    import json

    from tfrun.views.console import Console

    Console().write(sys.stdout, json.dumps(data, indent=2) + "\n")


def exit_code(state: str) -> int:
    return _EXIT_CODES.get(state, 1)
