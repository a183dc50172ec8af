"""TensorBoard at a loopback address, on jobs or stores.

It runs on this machine where it can, since it then outlives the job and can show several. Otherwise the address leads
to the one that runs beside the job.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfrun.backends.base import Tell
from tfrun.client import tunnel
from tfrun.client.event_sources import Source, source_of
from tfrun.client.handle import Handle
from tfrun.config.scripts import find_python, has_tensorboard
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.errors import BackendError, BadInput, NoSuchJob, TfrunError
from tfrun.core.ledger import PENDING, RUNNING
from tfrun.runtime.agent.launch import PAYLOAD_DIR
from tfrun.runtime.agent.ports import LOOPBACK

_ANNOUNCEMENT = re.compile(r"^TensorBoard \S+ at (http://\S+)", re.MULTILINE)
_START_S = 180.0
_REFRESH_S = 5.0
_STOP_S = 5.0


@dataclass(frozen=True)
class Board:
    url: str
    # Whether it is the job's own, which ends with the job.
    in_job: bool
    _is_running: Callable[[], bool]
    _cleanup: contextlib.ExitStack

    @property
    def running(self) -> bool:
        return self._is_running()

    def close(self) -> None:
        """Stop it, and remove its copies. Twice is harmless."""
        self._cleanup.close()

    def __enter__(self) -> Board:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_tensorboard(
    targets: Sequence[Handle | str], port: int = 0, in_job: bool = False, warn: Tell = lambda text: None
) -> Board:
    """Block until it serves. A target is a job, a folder or a store's URL, and port 0 is any free one."""
    _check_free(port)
    python = None if in_job else _python_with_tensorboard()
    with contextlib.ExitStack() as cleanup:
        if python:
            url, is_running = _serve_here(python, [source_of(each, cleanup) for each in targets], port, cleanup, warn)
        else:
            url, is_running = _tunnel_to(_job_with_board(targets, in_job), port, cleanup)
        return Board(url, python is None, is_running, cleanup.pop_all())


def _check_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise BadInput(f"--port: {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another.") from error


def _python_with_tensorboard() -> str | None:
    candidates = dict.fromkeys(filter(None, (sys.executable, find_python(None))))
    return next(filter(has_tensorboard, candidates), None)


def _serve_here(
    python: str, sources: list[Source], port: int, cleanup: contextlib.ExitStack, warn: Tell
) -> tuple[str, Callable[[], bool]]:
    scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tfrun-board-", ignore_cleanup_errors=True))
    runs, log_path = os.path.join(scratch, "runs"), os.path.join(scratch, "log")
    os.mkdir(runs)
    folders = [_place(source, runs) for source in sources]
    # Copied first, as TensorBoard's page does not look again by itself.
    live = [
        (source.copy_into, folder)
        for source, folder in zip(sources, folders, strict=True)
        if source.copy_into and source.copy_into(folder)
    ]
    logdir = os.path.realpath(folders[0]) if len(folders) == 1 else runs
    with open(log_path, "wb") as log:
        flags = ["--end-with-caller", f"--logdir={logdir}", f"--port={port}"]
        command = [python, os.path.join(PAYLOAD_DIR, "serve_tensorboard.py"), *flags]
        env = {**os.environ, "TFRUN_BOARD_TOKEN": secrets.token_hex(16)}
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    cleanup.callback(_stop, process)
    closed = threading.Event()
    for copy_into, folder in live:
        thread = threading.Thread(target=_keep_fresh, args=(copy_into, folder, closed, warn), daemon=True)
        thread.start()
        cleanup.callback(thread.join, _STOP_S)
    cleanup.callback(closed.set)
    return _announced_url(process, log_path), lambda: process.poll() is None


def _place(source: Source, runs: str) -> str:
    """Make a folder or link in `runs` with the source's name, since TensorBoard names each run by its path."""
    stem = os.path.join(runs, source.name.strip(".") or "store")
    folder, number = stem, 1
    while os.path.lexists(folder):
        number += 1
        folder = f"{stem}-{number}"
    if source.folder:
        os.symlink(source.folder, folder)
    else:
        os.mkdir(folder)
    return folder


def _keep_fresh(copy_into: Callable[[str], bool], folder: str, closed: threading.Event, warn: Tell) -> None:
    told, goes_on = "", True
    while goes_on and not closed.wait(_REFRESH_S):
        try:
            goes_on, told = copy_into(folder), ""
        except (TfrunError, OSError, ValueError) as error:
            goes_on = not isinstance(error, NoSuchJob)
            if str(error) != told and not closed.is_set():
                told = str(error)
                warn(f"TensorBoard may be behind: {error}")


def _announced_url(process: subprocess.Popen[bytes], log_path: str) -> str:
    deadline = time.monotonic() + _START_S
    while True:
        has_ended = process.poll() is not None
        with open(log_path, errors="replace") as log:
            text = log.read()
        if found := _ANNOUNCEMENT.search(text):
            return found[1]
        if has_ended or time.monotonic() > deadline:
            last_line = text.strip().rpartition("\n")[2]
            raise BackendError(f"TensorBoard did not start: {last_line or 'it said nothing.'}")
        time.sleep(0.05)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.terminate()
        try:
            process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()


def _job_with_board(targets: Sequence[Handle | str], in_job: bool) -> Handle:
    job = targets[0]
    if len(targets) == 1 and isinstance(job, Handle) and _board_lives(job):
        return job
    if in_job:
        raise BadInput("--in-job: name one job that is running, and was started with --tensorboard. Or leave it out.")
    raise BadInput(f"this machine has no TensorBoard. Install it:  {sys.executable} -m pip install tensorboard")


def _board_lives(job: Handle) -> bool:
    return any(task.role == TENSORBOARD and task.state in (PENDING, RUNNING) for task in job.status().tasks)


def _tunnel_to(job: Handle, port: int, cleanup: contextlib.ExitStack) -> tuple[str, Callable[[], bool]]:
    deadline = time.monotonic() + _START_S
    while problem := tunnel.relay(job, "GET", "/data/environment", {}).get("problem"):
        if time.monotonic() > deadline or not _board_lives(job):
            raise BackendError(f"{job.name}: {problem}. See:  tfrun logs {job.name} {TENSORBOARD}")
        time.sleep(0.5)
    server, closed = cleanup.enter_context(tunnel.Tunnel(job, port)), threading.Event()

    def close_with_job() -> None:
        while not closed.wait(_REFRESH_S):
            try:
                if not _board_lives(job):
                    closed.set()
            except NoSuchJob:
                closed.set()
            except TfrunError:
                continue  # The cluster may come back.

    for work in (server.serve_forever, close_with_job):
        threading.Thread(target=work, daemon=True).start()
    cleanup.callback(server.shutdown)
    cleanup.callback(closed.set)
    return server.url, lambda: not closed.is_set()
