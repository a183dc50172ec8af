"""From the command to the first line after `import tensorflow`, with an edit each time: held, and fresh."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

import tfrun
from benchmarks.measuring import Samples, in_turn, run, workspace
from tests.clusters.hosts_cluster.layout import OWN_DISK

FRESH, FEW, MANY = "fresh", "100 files", "10,000 files"
_SCRIPT = "import sys, time\nimport tensorflow\nopen(sys.argv[1], 'a').write(f'{{time.time()}}\\n')  # edit {}\n"
_SSH = ["-b", "ssh", "--hosts", "n1,n2", "--environment", f"node:{sys.prefix}"]


def local(samples: Samples, runs: int) -> None:
    _measure(samples, runs, [], "../cluster")


def slurm(samples: Samples, runs: int) -> None:
    _measure(samples, runs, ["-b", "slurm", "--sbatch=--nodes=2"], "../cluster")


def ssh(samples: Samples, runs: int) -> None:
    _measure(samples, runs, _SSH, str(OWN_DISK / f"bench-{os.getpid()}"))


def _measure(samples: Samples, runs: int, flags: list[str], remote_dir: str) -> None:
    """Each contender has a project of its own, and its first turn is not timed."""
    with workspace():
        os.environ["TFRUN_REMOTE_DIR"], marks = os.path.abspath(remote_dir), Path("../marks").absolute()
        projects = {name: Path("..", name.replace(" ", "-")).resolve() for name in (FEW, MANY, FRESH)}
        for name, folder in projects.items():
            for number in range(10_000 if name == MANY else 100):
                (folder / f"part{number // 100}").mkdir(parents=True, exist_ok=True)
                (folder / f"part{number // 100}/module{number}.py").write_text(f"NUMBER = {number}\n" * 20)
        try:
            for turn, name in in_turn(list(projects), runs + 1):
                os.chdir(projects[name])
                Path("train.py").write_text(_SCRIPT.format(turn))
                marks.write_text("")
                began = time.time()
                run("tfrun", *flags, *["--hold", "5m"] * (name != FRESH), "-w", "2", "train.py", str(marks))
                if turn:
                    samples.add(name, max(map(float, marks.read_text().split())) - began)
        finally:
            for folder in projects.values():
                os.chdir(folder)
                run("tfrun", "release")
            for job in tfrun.jobs():
                tfrun.get(job.name).delete()
