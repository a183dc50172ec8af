"""The commands that a client runs inside a job's pod, through `exec`."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Callable

from tfrun.backends.kubernetes.pod import layout
from tfrun.runtime import files, tracking
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.debug import suppress
from tfrun.runtime.net import wire
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.wire import WireError
from tfrun.runtime.record.documents import OUTPUTS_DIR
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.store import StoreError

_CALL_TIMEOUT_S = 45.0


def _ask(request: wire.Message) -> wire.Message:
    address, credentials = (LOOPBACK, layout.SUPERVISOR_PORT), Credentials.of(layout.read_job())
    # The container may be running while the supervisor is still starting.
    backoff = Backoff(0.05, timeout_s=_CALL_TIMEOUT_S)
    return backoff.retry(lambda: wire.ask(address, credentials, request, _CALL_TIMEOUT_S), ConnectionRefusedError)


def cancel(manner: str) -> None:
    _ask({"type": "cancel", "at_once": manner == "now"})


def ask(size: str) -> None:
    json.dump(_ask(json.loads(sys.stdin.buffer.read(int(size)))), sys.stdout)


def receive(name: str, size: str) -> None:
    """Take an archive from stdin. Its size is given, because older API servers cannot close stdin."""
    left = int(size)
    with files.replacing(files.path_in(layout.ARCHIVES_DIR, name)) as file:
        while left:
            data = sys.stdin.buffer.read(min(left, 2**20))
            if not data:
                raise ConnectionError("the upload broke off")
            left -= file.write(data)


def serve_outputs() -> None:
    """Serve the job's store of outputs, for the client to put those of `--resume` in."""
    from tfrun.runtime.storage import ownership
    from tfrun.runtime.storage.folder import FolderStore
    from tfrun.runtime.storage.remote import serve_stdio

    job = layout.read_job()
    store = layout.job_store(job, layout.supervisor_variables(job))
    if store:
        ownership.claim(store, job["run_id"])
    serve_stdio(store.at(OUTPUTS_DIR) if store else FolderStore(layout.OUTPUTS_DIR))


def resumed() -> None:
    """Let the tasks start."""
    os.makedirs(layout.RESUME_DIR, exist_ok=True)


def fetched() -> None:
    _ask({"type": layout.FETCHED_REQUEST})


def beside_task(*command: str) -> None:
    """Become a user's command, with the task's folder and variables."""
    from tfrun.runtime.agent.workspace import task_environment

    env = dict(os.environ)
    with suppress(FileNotFoundError):
        folder, own = task_environment(layout.WORK_DIR)
        os.chdir(folder)
        env.update(own)
        # So that it does not outlive its job in a held pod.
        tracking.Record(f"{layout.WORK_DIR}/{own['TFRUN_TASK']}.exec-{os.getpid()}").write([os.getpid()])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


_ALL: tuple[Callable[..., None], ...] = (cancel, ask, receive, serve_outputs, resumed, fetched, beside_task)


def main(arguments: list[str]) -> int:
    os.umask(0o002)
    try:
        {run_command.__name__: run_command for run_command in _ALL}[arguments[0]](*arguments[1:])
    except (OSError, StoreError, WireError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0
