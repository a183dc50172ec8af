"""A pdb that talks to `tfrun run` or `tfrun attach` over a Unix socket. The other side is views/debugging.py.

While a process is in the debugger, its task's folder holds the socket `PID.pdb`, and `PID.breakpoint` with the place.
The process sends JSON lines, `{"event": ..., "text": ...}`, and gets each typed line as a JSON string, empty for
Ctrl-D. It closes the connection when it continues.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from typing import Any, Dict, Optional, Set

_ANNOUNCE_AFTER_S = 2.0
_WAIT_MINUTES = 10.0


class _Terminal:
    """pdb's stdin and stdout, in one process. Its threads take turns."""

    def __init__(self, folder: str) -> None:
        self.pid, self.lock = os.getpid(), threading.RLock()
        # Places at which nobody came, or could come.
        self.skipped: Set[str] = set()
        self._folder, self._place, self._unsent = folder, "", ""
        self._has_moved = False
        self._listener: Optional[socket.socket] = None
        self._connection: Optional[socket.socket] = None

    def stop_at(self, place: str) -> None:
        self._place, self._has_moved = place, True
        with open(self._path("breakpoint"), "w", encoding="utf-8", errors="replace") as file:
            file.write(place)
        if self._listener is None:
            self._listener = socket.socket(socket.AF_UNIX)
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                # By way of the descriptor where possible, because a socket's whole path may have only 107 bytes.
                self._listener.bind(
                    f"/proc/self/fd/{folder}/{self.pid}.pdb" if sys.platform == "linux" else self._path("pdb")
                )
            finally:
                os.close(folder)
            os.chmod(self._path("pdb"), 0o600)
            self._listener.listen()

    def leave(self, quits: bool) -> None:
        if self._connection:
            with contextlib.suppress(OSError):
                self._send("quit" if quits else "continue")
                if quits:
                    self._connection.recv(1)  # The job is cancelled first, or this exit would be judged.
        for ending in ("pdb", "breakpoint"):
            with contextlib.suppress(OSError):
                os.unlink(self._path(ending))
        for sock in filter(None, (self._connection, self._listener)):
            sock.close()
        self._connection, self._listener, self._unsent = None, None, ""

    def write(self, text: str) -> int:
        self._unsent += text
        return len(text)

    def flush(self) -> None:
        """Text is sent with the prompt that follows it."""

    def isatty(self) -> bool:
        return False

    def readline(self) -> str:
        while True:
            self._connection = self._connection or self._accept()
            if self._connection is None:
                return "continue\n"
            with contextlib.suppress(OSError, ValueError), self._connection.makefile("rb") as answers:
                self._send("stop" if self._has_moved else "prompt")
                line: str = json.loads(answers.readline())
                self._unsent, self._has_moved = "", False
                return line
            # Its terminal was closed. The next one is shown the same prompt.
            self._connection.close()
            self._connection = None

    def _accept(self) -> Optional[socket.socket]:
        assert self._listener
        attach = f"tfrun attach {os.environ.get('TFRUN_JOB', 'JOB')}"
        for timeout_s, afterwards in (
            (_ANNOUNCE_AFTER_S, f"waiting up to {_WAIT_MINUTES:g} minutes for `{attach}` in a terminal"),
            (_WAIT_MINUTES * 60, "nobody attached. Going on, and no longer stopping here"),
        ):
            self._listener.settimeout(timeout_s)
            try:
                connection = self._listener.accept()[0]
            except socket.timeout:
                _say(self._place, afterwards)
            else:
                connection.settimeout(None)
                return connection
        self.skipped.add(self._place)
        return None

    def _send(self, event: str) -> None:
        assert self._connection
        self._connection.sendall(json.dumps({"event": event, "text": self._unsent}).encode() + b"\n")

    def _path(self, ending: str) -> str:
        return os.path.join(self._folder, f"{self.pid}.{ending}")


def replace_pdb_class(pdb: Any, folder: str, is_attachable: bool) -> None:
    """`set_trace`, `post_mortem` and the rest all make a `pdb.Pdb`."""
    terminals: Dict[int, _Terminal] = {}

    class Pdb(pdb.Pdb):  # type: ignore[misc]
        _terminal: Optional[_Terminal] = None
        _is_stepping = True
        stdin: Any
        use_rawinput: bool

        def __init__(self, *arguments: Any, **options: Any) -> None:
            if type(self) is Pdb:
                # From Python 3.14, `q` would ask on stdin in this mode, and this backend misses a thread's end.
                options.pop("mode", None)
                options.pop("backend", None)
            super().__init__(*arguments, **options)
            # Another debugger built on this class, or a pdb with streams of its own, is left as it is.
            if type(self) is Pdb and self.use_rawinput and _is_null(self.stdin):
                # A forked process gets its own.
                self._terminal = self.stdin = self.stdout = terminals.setdefault(os.getpid(), _Terminal(folder))
                # After `c`, SIGINT is the script's again.
                self.use_rawinput, self.nosigint = False, True

        def interaction(self, frame: Any, traceback: Any) -> None:
            terminal = self._terminal
            if terminal is None:
                super().interaction(frame, traceback)
                return
            # Python 3.14 would use this one again, even in a forked process.
            Pdb._last_pdb_instance = None
            place = _place(frame, traceback)
            with terminal.lock:
                if not (is_attachable or place in terminal.skipped):
                    terminal.skipped.add(place)
                    _say(place, "ignored, since only a job on your own machine (-b local) can be debugged")
                if place in terminal.skipped:
                    self.set_continue()
                    return
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                terminal.stop_at(place)
                self._is_stepping = frame is not None
                try:
                    super().interaction(frame, traceback)
                finally:
                    # With no frame it is a post-mortem, after which the script goes on whatever was typed.
                    if not self._is_stepping:
                        terminal.leave(quits=self.quitting and frame is not None)

        def dispatch_return(self, frame: Any, value: Any) -> Any:
            tracer = super().dispatch_return(frame, value)
            # The step has left the thread's outermost frame, so no prompt will follow it.
            if frame.f_back is None and self._is_stepping and self._terminal:
                self.set_continue()
                with self._terminal.lock:
                    self._terminal.leave(quits=False)
            return tracer

        def set_continue(self) -> None:
            self._is_stepping = False
            super().set_continue()

        def set_quit(self) -> None:
            self._is_stepping = False
            super().set_quit()

        def do_interact(self, argument: str) -> None:
            streams = sys.stdin, sys.stdout, sys.stderr
            if self._terminal:
                sys.stdin = sys.stdout = sys.stderr = self.stdin
            try:
                super().do_interact(argument)
            finally:
                sys.stdin, sys.stdout, sys.stderr = streams

        do_interact.__doc__ = pdb.Pdb.do_interact.__doc__

    pdb.Pdb = Pdb


def _is_null(stream: Any) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(os.devnull))
    except (OSError, ValueError, AttributeError):
        return False


def _place(frame: Any, traceback: Any) -> str:
    if frame:
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    traceback = getattr(traceback, "__traceback__", traceback)
    while traceback.tb_next:
        traceback = traceback.tb_next
    return f"{os.path.basename(traceback.tb_frame.f_code.co_filename)}:{traceback.tb_lineno}"


def _say(place: str, text: str) -> None:
    os.write(2, f"tfrun: breakpoint at {place}: {text}.\n".encode(errors="replace"))
