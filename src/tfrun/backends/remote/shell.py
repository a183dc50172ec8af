"""Reaching a Python on another machine, through the user's own `ssh` and its configuration."""

from __future__ import annotations

import functools
import os
import pwd
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from typing import IO

from tfrun.backends import servers
from tfrun.core.errors import BackendError
from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.remote import Channel

# An old system's `python3` is too old, and has a newer one beside it.
PYTHONS = "python3 python " + " ".join(f"python3.{minor}" for minor in range(15, 7, -1))
# A shell's start-up files may print anything before this.
_READY = b"tfrun is ready\n"
_TOO_OLD = 99
_NO_PYTHON = "tfrun found no Python"
_LOADER = (
    f"import os, sys; sys.version_info < (3, 8) and sys.exit({_TOO_OLD}); os.write(1, b'\\n' + {_READY!r})"
    + servers.LOADER
)
_FIND = (
    f'for python in {PYTHONS}; do command -v "$python" >/dev/null || continue; '
    f'"$python" -I -S -c {shlex.quote(_LOADER)}; code=$?; [ $code = {_TOO_OLD} ] || [ $code = 127 ] || exit $code; done'
)
# Each is added only if `ssh -G` shows one of the values that mean that the user has not chosen.
_DEFAULTS = {
    "controlpath": ((None, "none"), ("ControlMaster=auto", "ControlPath=~/.ssh/tfrun-%C", "ControlPersist=10m")),
    "serveraliveinterval": (("0",), ("ServerAliveInterval=15",)),
    "connecttimeout": (("none",), ("ConnectTimeout=20",)),
}
_SSH_FAILED = 255
# Only one connection at a time may ask for a password.
_TERMINAL = threading.Lock()


class Session:
    """One `ssh`, with the server that `sources` make at its far end. Raises BackendError."""

    def __init__(self, host: str, setup: str, sources: bytes) -> None:
        self.host = host
        # First in its own session, where Ctrl-C cannot kill ssh. If that fails, retry on the terminal for a password.
        problem = self._connect(setup, may_ask=False)
        if problem and self._process.returncode == _SSH_FAILED and "timed out" not in problem:
            with _TERMINAL:
                again = self._connect(setup, may_ask=True)
            problem = again and (problem if again == _unexplained(_SSH_FAILED) else again)
        if problem:
            raise _refusal(host, problem)
        self.socket.sendall(sources)
        self.channel = Channel(self._reader.read, self.socket.sendall, host)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def detach(self) -> socket.socket:
        """Its stream, for another protocol. `ssh` exits when that is closed."""
        self._reader.close()
        threading.Thread(target=self._process.wait, daemon=True).start()
        return self.socket

    def close(self) -> None:
        self._reader.close()
        self.socket.close()
        self._process.terminate()
        self._process.wait()

    def _connect(self, setup: str, may_ask: bool) -> str:
        """Return what went wrong, if anything did."""
        options = [] if may_ask else ["-o", "BatchMode=yes"]
        # A login shell may be any, so all that it is given is `sh`.
        command = ["ssh", *options, *_options(self.host), "-T", "--", self.host, "sh"]
        self.socket, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as errors:
            # A second factor's instructions come on stderr.
            stderr = None if may_ask and sys.stderr.isatty() else errors
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=stderr, start_new_session=not may_ask
            )
            theirs.close()
            self._reader: IO[bytes] = self.socket.makefile("rb")
            with suppress(OSError):
                self.socket.sendall(_script(setup).encode())
                if _READY in iter(self._reader.readline, b""):
                    return ""
            self._process.wait()
            self.close()
            errors.seek(0)
            return errors.read().decode(errors="replace").strip() or _unexplained(self._process.returncode)


def _script(setup: str) -> str:
    """It is one command, so the shell has read all of it before Python reads on."""
    after_setup = f"{{ eval {shlex.quote(setup)}; }} </dev/null >&2\n{_FIND}\necho {_NO_PYTHON} >&2"
    return f"{{ {_FIND}; exec bash -lc {shlex.quote(after_setup)}; }}\n"


def _unexplained(code: int) -> str:
    return f"ssh exited with code {code}"


def _refusal(host: str, said: str) -> BackendError:
    if _NO_PYTHON in said:
        return BackendError(f"{host} has no Python 3.8 or later", "Install one there, or load one with --setup.")
    last = " ".join(line.strip() for line in said.splitlines()[-2:])
    return BackendError(f"cannot log in to {host} ({last.rstrip('.')})", f"See that `ssh {shlex.quote(host)}` works.")


@functools.cache
def _options(host: str) -> list[str]:
    try:
        listing = subprocess.run(["ssh", "-G", "--", host], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise BackendError("there is no `ssh` on the PATH", "Install OpenSSH's client.") from error
    chosen = dict(line.partition(" ")[::2] for line in listing.stdout.splitlines())
    added = [option for key, (unset, options) in _DEFAULTS.items() if chosen.get(key) in unset for option in options]
    try:
        os.makedirs(os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".ssh"), 0o700, exist_ok=True)
    except (OSError, KeyError):
        added = [option for option in added if not option.startswith("Control")]
    # What is meant for the user's own shell there would get in the way.
    added += ["RemoteCommand=none", "ClearAllForwardings=yes"]
    return [word for option in added for word in ("-o", option)]
