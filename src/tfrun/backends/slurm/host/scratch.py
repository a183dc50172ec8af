"""A daemon's folders on its node's own disk, since a shared one may have neither locks nor sockets."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

from tfrun.backends.remote.host.layout import IN_USE_FILE
from tfrun.runtime.debug import suppress

# A folder is locked a moment after it is made.
_NEW_S = 60.0


def make(name: str) -> str:
    """Create a folder or take the one of that name, and lock it until this process exits. Raises OSError."""
    folder = os.path.join(tempfile.gettempdir(), _name(name))
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    # Not the folder itself, which agents lock to start its fork server.
    with suppress(OSError):
        fcntl.flock(os.open(os.path.join(folder, IN_USE_FILE), os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH)
    return folder


def clear_abandoned() -> None:
    """Remove the folders of the user's daemons that Slurm killed before they could."""
    for folder in Path(tempfile.gettempdir()).glob(_name("*")):
        with suppress(OSError):
            found = folder.lstat()
            if found.st_uid == os.getuid() and not folder.is_symlink() and time.time() - found.st_mtime > _NEW_S:
                with open(folder / IN_USE_FILE, "r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)


def _name(name: str) -> str:
    # Nodes may share a TMPDIR without seeing each other's locks.
    return f"tfrun-{name}.on-{os.environ['SLURMD_NODENAME']}"
