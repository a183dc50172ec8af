"""The flags of `run` and `rerun`, made from the table of options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import click

from tfrun.cli.common import complete_job
from tfrun.config import values
from tfrun.config.options import JOB_OPTIONS, Option, flag_of
from tfrun.core.units import format_bytes, format_duration

_OWN_SECTION = "This command"
_SHOWN_AS = {"DURATION": format_duration, "SIZE": format_bytes}
_PATHS = ("FILE", "PATH", "PATH_OR_URL")


class JobCommand(click.Command):
    """A command that takes a job's options. It finds them, in the order typed, in `context.meta["pairs"]`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params[:0] = [_flag(name, option) for name, option in JOB_OPTIONS.items() if option.flags is not None]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        ctx.meta["pairs"] = _in_order(ctx.params, [str(parameter.name) for parameter in order])
        for name in JOB_OPTIONS:
            ctx.params.pop(name, None)
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record, option = parameter.get_help_record(ctx), JOB_OPTIONS.get(str(parameter.name))
            if record:
                spelling = record[0].partition(" / --")[0]
                sections.setdefault(option.section if option else _OWN_SECTION, []).append((spelling, record[1]))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class RunCommand(JobCommand):
    """Sets the program apart before click parses, so that all which follows it reaches it untouched."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        own, kind, words = self.split(args)
        rest = super().parse_args(ctx, own)
        if kind == "script":
            ctx.meta["pairs"] += [("script", words[0]), ("args", words[1:])]
        elif kind == "module":
            ctx.meta["pairs"].append(("args", words))
        elif kind == "command":
            ctx.meta["pairs"].append(("command", words))
        ctx.meta["after_script"] = words[1:] if kind == "script" else []
        return rest

    def split(self, args: list[str]) -> tuple[list[str], str | None, list[str]]:
        """Our own arguments, the kind of program that follows them, and its words."""
        valued = {
            spelling
            for parameter in self.params
            if isinstance(parameter, click.Option) and not parameter.is_flag
            for spelling in parameter.opts
        }
        position = 0
        while position < len(args):
            word = args[position]
            if word == "--":
                return args[:position], "command", args[position + 1 :]
            if not word.startswith("-") or word == "-":
                return args[:position], "script", args[position:]
            flag, has_value = _flag_in(word, valued)
            position += 2 if flag and not has_value else 1
            if flag in ("-m", "--module"):
                return args[:position], "module", args[position:]
        return args, None, []


def _flag_in(word: str, valued: set[str]) -> tuple[str | None, bool]:
    """The flag in a word that takes a value, and whether the word holds that value too, as `-dw4` does."""
    if word.startswith("--"):
        flag, equals, _ = word.partition("=")
        return (flag if flag in valued else None), bool(equals)
    for index, letter in enumerate(word[1:], start=2):
        if f"-{letter}" in valued:
            return f"-{letter}", index < len(word)
    return None, False


def _flag(name: str, option: Option) -> click.Option:
    spellings = [*(option.flags or ()), flag_of(name)]
    if option.kind is values.SWITCH:
        spellings[-1] += "/" + flag_of(name[3:] if name.startswith("no_") else f"no_{name}")
        return click.Option([*spellings, name], default=None, help=option.help)
    default = option.default
    if default is not None and option.kind.metavar in _SHOWN_AS:
        default = _SHOWN_AS[option.kind.metavar](default)
    choices = option.kind.schema.get("enum")
    return click.Option(
        [*spellings, name],
        metavar=option.kind.metavar,
        multiple=option.kind.repeatable,
        # Only for completion. The readers in `config.values` check every value.
        type=click.Path(readable=False) if option.kind.metavar in _PATHS else str,
        shell_complete=complete_job if name == "resume" else _complete_from(choices) if choices else None,
        help=option.help if default is None else f"{option.help} Default: {default}.",
    )


def _complete_from(choices: list[str]) -> Any:
    return lambda _context, _parameter, typed: [choice for choice in choices if choice.startswith(typed)]


def _in_order(parsed: Mapping[str, Any], order: list[str]) -> list[tuple[str, Any]]:
    variables: dict[str, Iterator[str]] = {name: iter(parsed.get(name) or ()) for name in ("env", "env_file")}
    others = [name for name in dict.fromkeys(order) if name in JOB_OPTIONS and name not in variables]
    pairs = [(name, parsed.get(name)) for name in others]
    return pairs + [(name, next(variables[name], None)) for name in order if name in variables]
