"""Passes the hook on to the Pythons that this one starts, or turns into."""

import os
import sys

from .after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# They are written in Python, and only choose the environment in which the task's script runs.
_ENVIRONMENT_TOOLS = ("conda", "mamba", "poetry", "pipenv", "pdm", "hatch", "pipx", "dotenv")


def command() -> "list[str]":
    """sys.argv, with the program's file name or module first."""
    program, *arguments = getattr(sys, "argv", None) or [""]
    # Python has not yet put a module's path in the place of "-m".
    if program == "-m" and hasattr(sys, "orig_argv"):
        program = sys.orig_argv[-len(sys.argv)]
    return [os.path.basename(program), *arguments]


def is_environment_tool() -> bool:
    """Such a program is to leave the hook to its command, as a shell does."""
    return command()[0] in _ENVIRONMENT_TOOLS and "run" in command()


def write_whole_lines() -> None:
    """For processes that share a pipe. Unbuffered, `print` writes each word by itself, and their lines would mix."""
    for stream in (sys.stdout, sys.stderr):
        if getattr(stream, "write_through", False):
            stream.reconfigure(write_through=False, line_buffering=True)  # type: ignore[union-attr]


def with_hook(env: "Any", variables: "dict[str, str]") -> "dict[str, str]":
    hook = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    return {**env, **variables, "PYTHONPATH": os.pathsep.join(filter(None, [hook, env.get("PYTHONPATH")]))}


def pass_on(variables: "dict[str, str]") -> None:
    """Give every child the hook with these variables, unless its environment is not the task's. `os.environ` stays."""

    def hooked(env: "Any") -> "Any":
        # A list, because os.environb refuses to look for a str.
        return with_hook(env, variables) if "TFRUN_TASK" in list(env or ()) else env

    def wrap_popen() -> None:
        import functools

        popen = getattr(sys.modules["subprocess"], "Popen", None)

        def __init__(self: "Any", *args: "Any", **named: "Any") -> None:
            stock_init(self, *args, **dict(named, env=hooked(named["env"])) if "env" in named else named)

        if popen:
            stock_init = popen.__init__
            popen.__init__ = functools.wraps(stock_init)(__init__)

    def execve(path: "Any", argv: "Any", env: "Any") -> "Any":
        return stock_execve(path, argv, hooked(env))

    for name in ("PYTHONPATH", *variables):
        os.putenv(name, with_hook(os.environ, variables)[name])
    after_import("subprocess", wrap_popen)
    stock_execve, os.execve = os.execve, execve
