"""Running the installed `tfrun` command, in pipes or on a terminal."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios
from collections.abc import Iterator
from typing import Any

import tfrun
from tests.conformance.jobs import DEADLINE_S, wait_until


def cli(*args: str, code: int = 0) -> subprocess.CompletedProcess[str]:
    """Run it to its end, and check its exit code."""
    result = subprocess.run(["tfrun", *args], stdin=subprocess.DEVNULL, capture_output=True, timeout=DEADLINE_S)
    # Decoded here, because text mode would turn a carriage return into a newline.
    stdout, stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == code, stdout[-3000:] + stderr[-6000:]
    return subprocess.CompletedProcess(args, code, stdout, stderr)


def cli_json(verb: str, *args: str, code: int = 0) -> Any:
    return json.loads(cli(verb, "-o", "json", *args, code=code).stdout)


def detached(*args: str) -> tfrun.Handle:
    return tfrun.get(cli("-d", *args).stdout.removesuffix("\n"))


@contextlib.contextmanager
def in_background(*args: str, **pipes: Any) -> Iterator[subprocess.Popen[str]]:
    """Run it beside the block, and then wait for its end. It is killed if the block fails, as it might never end."""
    with subprocess.Popen(["tfrun", *args], text=True, **pipes) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


class Terminal:
    """`tfrun` in the foreground of a terminal of its own."""

    def __init__(self, *args: str, columns: int = 100) -> None:
        self._screen, line = pty.openpty()
        fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        self._received = b""
        self.process = subprocess.Popen(
            ["tfrun", *args],
            stdin=line,
            stdout=line,
            stderr=line,
            env={name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(line)

    def read(self) -> str:
        """All that it has written so far."""
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while select.select([self._screen], [], [], 0)[0] and (data := os.read(self._screen, 2**16)):
                self._received += data
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def wait_for(self, text: str, times: int = 1) -> None:
        _, shown = wait_until(
            lambda: (self.process.poll(), self.read()), lambda seen: seen[0] is not None or seen[1].count(text) >= times
        )
        assert shown.count(text) >= times, shown

    def press_ctrl_c(self) -> None:
        os.write(self._screen, b"\x03")

    def close(self) -> int:
        """Close the window, and return the exit code."""
        os.close(self._screen)
        return self.process.wait(DEADLINE_S)

    def finish(self, code: int) -> str:
        """Wait for the exit, check its code, and return all that was written."""
        _, shown = wait_until(lambda: (self.process.poll(), self.read()), lambda seen: seen[0] is not None)
        assert self.close() == code, shown
        return shown
