"""Starting tfrun's own background processes, and the locks that show whether they live."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import tfrun

if TYPE_CHECKING:
    import subprocess

SUPERVISOR_LOCK, DAEMON_LOG = "supervisor.lock", "supervisor.log"
# For an agent: its lock's descriptor, the port to hold, and the job's folder.
SETTINGS_VARIABLE = "TFRUN_AGENT"

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(tfrun.__file__)))
_DETACH = "os.fork() and os._exit(0); "


def spawn(
    module: str,
    arguments: list[str],
    folder: str,
    cwd: str,
    env: Mapping[str, str],
    fds: list[int],
    detach: bool = False,
) -> subprocess.Popen[bytes]:
    """Run `main` of a module of this package in a session of its own. With `detach`, the child exits at once."""
    # Imported late, because agents import this module and subprocess would slow their start.
    import subprocess

    code = (
        f"import os, sys; {_DETACH if detach else ''}sys.path.append(sys.argv.pop()); "
        f"from tfrun.backends.local.{module} import main; main()"
    )
    log = os.open(os.path.join(folder, DAEMON_LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        # -I and -S: the user's PYTHONPATH and packages are for the tasks, and would only slow these down.
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", code, *arguments, _PACKAGE_ROOT],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=env,
            pass_fds=fds,
            start_new_session=True,
        )
    finally:
        os.close(log)


def is_locked(path: str, wait: bool = False) -> bool:
    """Whether a process holds the lock. With `wait`, block until none does."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
