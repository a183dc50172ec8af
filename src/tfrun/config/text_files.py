"""Reading a user's text file, which must be UTF-8."""

from __future__ import annotations

import os
import sys

from tfrun.core.errors import BadInput
from tfrun.core.units import format_bytes

MAX_FILE_BYTES = 4 * 2**20
STDIN = "-"


def shown(path: str) -> str:
    """A path as short as it can be said from the current folder. A URL stays as it is."""
    if path == STDIN:
        return "<stdin>"
    if "://" in path:
        return path
    relative = os.path.relpath(path)
    return path if relative.startswith(os.pardir) else relative


def read_bytes(path: str, limit_bytes: int, from_stdin: bool = False) -> bytes:
    """Up to one byte past the limit, so that the caller can tell a file that is over it."""
    try:
        if from_stdin:
            return sys.stdin.buffer.read(limit_bytes + 1)
        with open(path, "rb") as file:
            return file.read(limit_bytes + 1)
    except OSError as error:
        raise BadInput(f"{shown(path)}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: str) -> str:
    """The file's text, without a byte order mark and with plain newlines."""
    data = read_bytes(path, MAX_FILE_BYTES, from_stdin=path == STDIN)
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{shown(path)}: it is over the limit of {format_bytes(MAX_FILE_BYTES)}. Is it the right file?")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{shown(path)}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{shown(path)}:{line}: it holds a NUL character. Save the file as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
