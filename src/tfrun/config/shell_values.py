"""The kinds of value that people write as they would for a shell."""

from __future__ import annotations

import re
import shlex
from typing import Any

from tfrun.config.values import ANY_TEXT, STRING, TEXT, BadValue, Kind, text

# What a shell takes as it stands.
_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\."""
_COMMENT = r"(?<!\S)#\s[^\n]*"


def _words(value: Any, base: str) -> list[str]:
    if isinstance(value, list | tuple):
        return [text(word) for word in value]
    line = _joined(value)
    unquoted = re.sub(_QUOTED, "_", line)
    if operator := re.search(r"(?<!\S)(&&?|\|\|?|;|<|[12&]?>>?(?:&[12])?)(?!\S)", unquoted):
        fix = "Put the commands in a shell script, or in `bash -c '…'`. If it is an argument, put it in quotes."
        raise BadValue(f"no shell reads this, so {operator[1]} would be an argument. {fix}", value)
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadValue(f"{str(error).lower()}. Close the quote, or write a list of words.", value) from error


def _joined(value: Any) -> str:
    """Without a shell's continuations, which YAML may have folded, and without the comments among several lines."""
    lines = text(value)
    # Where YAML has folded the lines, the end of a comment is not known.
    has_lines = getattr(value, "spans_lines", True) and "\n" in lines.strip()
    if not has_lines and "\n" in lines and re.search(_COMMENT, re.sub(_QUOTED, "_", lines)):
        raise BadValue("a comment here would become arguments. Use `|` in place of `>`, or move it out.", value)
    dropped = r"\\\n|(?<!\S)\\ (?=\S)" + f"|{_COMMENT}" * has_lines
    return re.sub(f"{dropped}|({_QUOTED})", lambda found: found[1] or "", lines)


def _command(value: Any, base: str) -> list[str]:
    if isinstance(value, str) and re.search(r"\n[^-\s]", re.sub(_QUOTED, "_", _joined(value)).strip()):
        fix = "Put them in a shell script, or in `bash -c '…'`. If it is one, indent its later lines."
        raise BadValue(f"these lines look like several commands. {fix}", value)
    return _words(value, base)


def _shell_lines(value: Any, base: str) -> str:
    if getattr(value, "spans_lines", False) and not (value.quoted or re.search(r"&&|;", value)):
        raise BadValue("YAML joins these lines into one command. Put `|` after the colon, and the lines below.", value)
    return str(TEXT.read(value, base))


WORDS = Kind(_words, {"anyOf": [STRING, {"type": "array", "items": ANY_TEXT.schema}]}, "WORDS")
COMMAND = Kind(_command, WORDS.schema, "WORDS")
SHELL_LINES = Kind(_shell_lines, STRING, "TEXT")
