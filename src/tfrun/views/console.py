"""Writing to the user. Whatever a task printed stays text: it can colour itself, but not steer the terminal."""

from __future__ import annotations

import os
import re
import shutil
import sys
from typing import TextIO

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"
_TASK_COLOURS = ("36", "35", "32", "33", "34", "96", "95", "92", "93", "94")
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_CONTROL = re.compile(_ESCAPES)
_CONTROL_BUT_STYLE = re.compile(rf"(?!{_STYLE.pattern})(?:{_ESCAPES})")
# TensorFlow prints some twenty of these in each task before the script's first line.
_TENSORFLOW_INFO = re.compile(
    r"^(?:I\d{4} [\d:.]+ +\d+ \S+:\d+\] |[\d-]+ [\d:.]+: I |WARNING: All log messages before absl"
    r"|To enable the following instructions: ).*",
    re.MULTILINE,
)
_RESET = "\x1b[0m"
_MOST_LIVE_ROWS = 8


def plain(text: str) -> str:
    """Without escapes or controls, and fit to be encoded: a file name in an exception can hold lone surrogates."""
    text = _CONTROL.sub("", text)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _fitted(row: str, width: int) -> str:
    """Cut a row to what shows in `width` columns. Its styles take none."""
    kept = []
    for number, part in enumerate(re.split(f"({_STYLE.pattern})", row.expandtabs())):
        is_style = number % 2
        kept.append(part if is_style else part[:width])
        width -= 0 if is_style else len(kept[-1])
    return "".join(kept) + (_RESET if len(kept) > 1 else "")


def _write_what_it_can_encode(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
    except UnicodeEncodeError:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()


class Console:
    """Prose goes to stderr. Task output keeps its own stream, unless stdout is reserved for JSON."""

    def __init__(self, stdout_reserved: bool = False) -> None:
        self.out = sys.stderr if stdout_reserved else sys.stdout
        self.err = sys.stderr
        # Whether rows at the foot of the screen can be redrawn in place.
        self.can_redraw = self.err.isatty() and os.environ.get("TERM") != "dumb"
        self._colours: dict[str, str] = {}
        self._live_rows: list[str] = []

    def say(self, text: str, style: str = "") -> None:
        self.write(self.err, self.styled(self.err, plain(text), style) + "\n")

    def warn(self, *warnings: str) -> None:
        for warning in warnings:
            self.write(self.err, f"{self.styled(self.err, 'warning:', YELLOW)} {plain(warning)}\n")

    def task_prefix(self, stream: TextIO, task: str, label: str = "") -> str:
        colour = self._colours.setdefault(task, _TASK_COLOURS[len(self._colours) % len(_TASK_COLOURS)])
        return self.styled(stream, f"[{label or task}]", colour) + " "

    def task_lines(self, stream: TextIO, task: str, lines: list[str], label: str = "") -> None:
        text, prefix = "\n".join(lines), self.task_prefix(stream, task, label)
        if wants_colour(stream):
            text = _TENSORFLOW_INFO.sub(rf"\033[{DIM}m\g<0>", _CONTROL_BUT_STYLE.sub("", text))
            reset = _RESET if "\x1b" in text else ""
        else:
            text, reset = plain(text), ""
        self.write(stream, prefix + text.replace("\n", f"{reset}\n{prefix}") + f"{reset}\n")

    def show_live(self, rows: list[str]) -> None:
        """Keep these rows under all else that is written, until they are replaced."""
        if self.can_redraw and (rows or self._live_rows):
            width = shutil.get_terminal_size().columns - 1
            self._erase_live()
            # Only colour tells the done part of a Keras 3 bar from the rest.
            unwanted = _CONTROL_BUT_STYLE if wants_colour(self.err) else _CONTROL
            self._live_rows = [_fitted(unwanted.sub("", row), width) for row in rows[:_MOST_LIVE_ROWS]]
            self._draw_live()

    def write(self, stream: TextIO, text: str) -> None:
        """Raises BrokenPipeError the first time that the stream's reader is found gone, and never again."""
        self._erase_live()
        try:
            _write_what_it_can_encode(stream, text)
        except BrokenPipeError:
            # Python would otherwise fail to flush it on the way out, and say so.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
            raise
        finally:
            self._draw_live()

    @staticmethod
    def styled(stream: TextIO, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}{_RESET}" if style and wants_colour(stream) else text

    def _erase_live(self) -> None:
        if self._live_rows:
            self.err.write(f"\r\x1b[{len(self._live_rows)}A\x1b[J")
            self.err.flush()

    def _draw_live(self) -> None:
        if self._live_rows:
            # With wrapping off, a row of wide characters cannot take two lines and spoil the erasing.
            self.err.write("\x1b[?7l" + "".join(f"{row}\n" for row in self._live_rows) + "\x1b[?7h")
            self.err.flush()
