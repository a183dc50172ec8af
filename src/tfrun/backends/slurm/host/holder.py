"""The batch script's process in a held allocation. It runs the batch script of each run that takes the hold."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from pathlib import Path

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.layout import TAKEN_FILE
from tfrun.backends.slurm.host.layout import BATCH_SCRIPT, CLOSED, HOLDER_VARIABLE, VARIABLES_FILE
from tfrun.runtime import holding, processes
from tfrun.runtime.debug import suppress
from tfrun.runtime.keeper import on_user_signals
from tfrun.runtime.record.documents import JOB_FILE, STATUS_FILE, read_document
from tfrun.runtime.record.job_document import read_job
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.folder import FolderStore

_POLL_S = 0.05
_SETUP_GRACE_S = 3.0
# What Slurm has set for this allocation.
_ALLOCATIONS = ("SLURM", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")


def main() -> int:
    folder, name = FolderStore(os.getcwd()), f"hold-{os.urandom(8).hex()}"
    told_to_stop: list[object] = []
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.append(True))
    on_user_signals()
    with suppress(OSError):
        Path(name).touch()
        while not told_to_stop:
            # Listing a folder has NFS look again, where opening a file would go by its cache.
            run_id = folder.read(TAKEN_FILE) if TAKEN_FILE in os.listdir(folder.root) else None
            if run_id is None and holding.left_s(holding.HOLD_FILE) is None:
                run_id = folder.claim(TAKEN_FILE, CLOSED.encode())
            if run_id is None:
                time.sleep(_POLL_S)
                continue
            if run_id == CLOSED.encode() or not _run(Path(folder.root).with_name(run_id.decode()), name):
                break
            with suppress(FileNotFoundError):
                os.utime(holding.HOLD_FILE)
            os.unlink(TAKEN_FILE)
    for path in (holding.HOLD_FILE, name):
        with suppress(FileNotFoundError):
            os.unlink(path)
    # For the daemons to remove their folders.
    time.sleep(2)
    return 0


def _run(run_dir: Path, name: str) -> bool:
    """Return whether the allocation is still of use: the job has not left it for another."""
    with suppress(FileNotFoundError), open(run_dir / layout.OWN_LOG, "ab") as log:
        record_dir = read_job(str(run_dir / JOB_FILE))["record_dir"]
        env = dict(each.partition("=")[::2] for each in (run_dir / VARIABLES_FILE).read_text().split("\0") if each)
        env.update({key: value for key, value in os.environ.items() if key.startswith(_ALLOCATIONS)})
        env[HOLDER_VARIABLE] = name
        script = subprocess.Popen(["bash", BATCH_SCRIPT], cwd=run_dir, env=env, stdout=log, stderr=log)
        on_user_signals(script.send_signal)
        with suppress(OSError):
            _stop_setup_if_cancelled(script, record_dir)
        if script.wait() == 0:
            status = read_document(os.path.join(record_dir, STATUS_FILE))
            return status is None or status["ended_at"] is not None
    return True


def _stop_setup_if_cancelled(script: subprocess.Popen[bytes], record_dir: str) -> None:
    """Block until the job has a supervisor or has ended. Before that, nothing else would hear a cancel."""
    while script.poll() is None and layout.SUPERVISOR_FILE not in (names := os.listdir(record_dir)):
        if layout.CANCEL_FILE in names:
            # What earlier jobs have left for the hold is no descendant: their scripts have ended.
            started = processes.descendants()
            for process in started:
                processes.send_signal(process.pid, signal.SIGTERM)
            for _ in Backoff(_POLL_S, timeout_s=_SETUP_GRACE_S):
                if not (started := [each for each in started if processes.find(each.pid)]):
                    break
            for process in {*started, *processes.descendants()}:
                processes.send_signal(process.pid, signal.SIGKILL)
        time.sleep(_POLL_S)
