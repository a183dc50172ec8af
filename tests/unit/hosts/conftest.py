"""A Slurm that takes jobs and never runs them."""

import os
from pathlib import Path

import pytest

import tfrun
from tests.unit.files import write


class StandInSlurm:
    def __init__(self, folder):
        self.bin = folder
        replies = {"sbatch": "7", "squeue": "", "scancel": "", "sinfo": "main*|infinite", "scontrol": "ClusterName = a"}
        for command, says in replies.items():
            self.answer(command, f"echo '{says}'")

    def answer(self, command, script):
        os.chmod(write(self.bin / command, f"#!/bin/sh\n{script}\n"), 0o755)

    def submit(self, **options):
        return tfrun.submit(tfrun.Job(script=write("train.py"), backend="slurm", **options))

    def lists(self, job, state):
        self.answer("squeue", f'echo "7|{state}|1|$(date +%s)|None|{job.open().run_dir}"')

    def script_of(self, job):
        return Path(job.open().run_dir, "batch.sh").read_text()


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cluster")
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TFRUN_REMOTE_DIR", str(folder))
    return StandInSlurm(folder / "bin")
