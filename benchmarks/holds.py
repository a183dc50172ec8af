"""From the command to the first line after `import tensorflow`, with an edit each time: held, and fresh."""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path

import pytest

import tfrun
from benchmarks.measuring import Samples, in_turn, run, workspace
from tests.clusters import k8s_cluster
from tests.clusters.hosts_cluster.layout import OWN_DISK
from tests.clusters.yarn_harness import YarnHarness

FRESH, FEW, MANY = "fresh", "100 files", "10,000 files"
_SCRIPT = "import time\nimport tensorflow\nprint('imported at', time.time())  # edit {}\n"
_SSH = ["-b", "ssh", "--hosts", "n1,n2", "--environment", f"node:{sys.prefix}"]


def local(samples: Samples, runs: int) -> None:
    _measure(samples, runs, [])


def slurm(samples: Samples, runs: int) -> None:
    _measure(samples, runs, ["-b", "slurm", "--sbatch=--nodes=2"])


def ssh(samples: Samples, runs: int) -> None:
    _measure(samples, runs, _SSH, str(OWN_DISK / f"bench-{os.getpid()}"))


def kubernetes(samples: Samples, runs: int) -> None:
    cluster, namespace = k8s_cluster.Cluster.current(), f"bench-{os.urandom(3).hex()}"
    try:
        _measure(samples, runs, ["-b", "k8s"], KUBECONFIG=str(cluster.make_namespace(namespace)))
    finally:
        cluster.delete_namespace(namespace)


def yarn(samples: Samples, runs: int) -> None:
    with pytest.MonkeyPatch.context() as patch:
        _measure(samples, runs, ["-b", "yarn", "--environment", YarnHarness(Path(), patch).options()["environment"]])


def _measure(samples: Samples, runs: int, flags: list[str], remote_dir: str = "../cluster", **variables: str) -> None:
    """Each contender has a project of its own, and its first turn is not timed."""
    with workspace():
        os.environ.update(variables, TFRUN_REMOTE_DIR=os.path.abspath(remote_dir))
        projects = {name: Path("..", name.replace(" ", "-")).resolve() for name in (FEW, MANY, FRESH)}
        for name, folder in projects.items():
            for number in range(10_000 if name == MANY else 100):
                (folder / f"part{number // 100}").mkdir(parents=True, exist_ok=True)
                (folder / f"part{number // 100}/module{number}.py").write_text(f"NUMBER = {number}\n" * 20)
        try:
            for turn, name in in_turn(list(projects), runs + 1):
                os.chdir(projects[name])
                Path("train.py").write_text(_SCRIPT.format(turn))
                began = time.time()
                printed = run("tfrun", *flags, *["--hold", "5m"] * (name != FRESH), "-w", "2", "train.py")
                if turn:
                    samples.add(name, max(map(float, re.findall(r"imported at (\S+)", printed))) - began)
        finally:
            for folder in projects.values():
                os.chdir(folder)
                run("tfrun", "release")
            for job in tfrun.jobs():
                tfrun.get(job.name).delete()
