"""What is left of a job that Slurm ended without a word to tfrun."""

import os
import subprocess
import sys
from pathlib import Path

import tfrun
from tests.unit.files import write
from tfrun.backends.slurm.host import scratch


def test_only_this_nodes_folders_of_killed_daemons_are_cleared(tmp_path, monkeypatch):
    def of_dead_daemon(name, node):
        source = f"from {scratch.__name__} import make; print(make({name!r}), end='')"
        env = {**os.environ, "TMPDIR": str(tmp_path), "SLURMD_NODENAME": node}
        return Path(subprocess.check_output([sys.executable, "-c", source], env=env, text=True))

    monkeypatch.setattr(scratch.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    killed, elsewhere = of_dead_daemon("killed", "n1"), of_dead_daemon("elsewhere", "n11")
    live, users = Path(scratch.make("live")), tmp_path / "tfrun-results"
    for folder in (killed, elsewhere, live, users):
        write(folder / "worker-0" / "weights")
        os.utime(folder, (0, 0))
    not_locked_yet = of_dead_daemon("new", "n1")
    link = tmp_path / "tfrun-link.on-n1"
    link.symlink_to(users)
    scratch.clear_abandoned()

    assert set(tmp_path.iterdir()) == {elsewhere, live, users, not_locked_yet, link}
    assert (users / "worker-0" / "weights").exists()


def test_a_job_that_slurm_dropped_from_its_queue_is_not_said_to_have_run(tmp_path, monkeypatch):
    replies = {"sbatch": "7", "squeue": "", "sinfo": "main*|infinite", "scontrol": "ClusterName = a"}
    for command, says in replies.items():
        os.chmod(write(tmp_path / "bin" / command, f"#!/bin/sh\necho '{says}'\n"), 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TFRUN_REMOTE_DIR", str(tmp_path))
    status = tfrun.submit(tfrun.Job(script=write("train.py"), backend="slurm")).status()

    assert status.state == "Failed" and "it was cancelled in the queue, or" in status.detail
    assert "`sacct` says which" in status.advice
